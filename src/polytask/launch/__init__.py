"""Many runs, through Hydra's launchers."""
