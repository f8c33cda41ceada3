import pytest
from further_kinds import fit, table


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    return fit(frame=table(12_000), epochs=8, run_dir=folder), folder
