"""`polytask serve`, over real HTTP."""

import http.client
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from serving import as_a_command, ask, in_a_thread
from support import ROOT, quick_fit, shop

import polytask
from polytask.serving import answers
from polytask.serving.bodies import MOST_BYTES, MOST_ROWS, PredictBody

ROWS = shop(5, 1).to_dict("records")


@pytest.fixture(scope="module")
def served(shop_run):
    model = polytask.load(shop_run)
    with in_a_thread(model) as port:
        yield model, port


@pytest.mark.parametrize(
    "changes", [{}, {"city": None, "tags": ["a", "c"]}, {"income": "1,200.50", "signup": "31 Jan 2024"}], ids=str
)
def test_answers_equal_those_of_predict(served, changes):
    model, port = served
    rows = [row | changes for row in ROWS]
    status, answer = ask(port, "/predict", {"rows": rows, "coverage": 0.8})
    assert status == 200 and answer["predictions"] == model.predict(rows, coverage=0.8).to_dict("records")


def test_a_request_gets_its_own_warnings_and_names_may_be_spelt_otherwise(served):
    _, port = served
    assert "city: 1" in ask(port, "/predict", {"rows": [ROWS[0] | {"city": "Lima"}]})[1]["warnings"][0]
    usual = ask(port, "/predict", {"rows": ROWS})[1]
    assert usual["warnings"] == [] and ask(port, "/predict", {"rows": []})[1]["predictions"] == []
    assert ask(port, "/predict", {"rows": [{k.upper(): v for k, v in row.items()} for row in ROWS]})[1] == usual


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *(("income", cell) for cell in ("lots", [1, 2], {"a": 1}, float("inf"), ...)),
        *(("signup", "2024-02-30"), ("member", "maybe"), ("tags", [["a"]]), ("city", ["Oslo"])),
    ],
    ids=str,
)
def test_a_bad_row_is_named_with_its_column(served, column, cell):
    bad = {name: each for name, each in (ROWS[2] | {column: cell}).items() if each is not ...}
    status, answer = ask(served[1], "/predict", {"rows": [*ROWS[:2], bad, *ROWS[3:]]})
    assert status == 422 and repr(column) in answer["detail"] and "data row 3" in answer["detail"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [("{", "Invalid JSON"), (ROWS, "object"), ({"rows": "shop.csv"}, "'rows'"), ({"rows": ["shop.csv"]}, "data row 1")],
    ids=["broken", "no envelope", "a path", "paths"],
)
def test_a_body_of_another_shape_is_refused(served, body, cause):
    status, answer = ask(served[1], "/predict", body)
    assert status == 422 and cause in answer["detail"]


def test_too_much_is_refused_before_it_is_read(served):
    _, port = served
    assert ask(port, "/predict", {"rows": [{}] * (MOST_ROWS + 1)})[0] == 413
    assert ask(port, "/predict", "", **{"Content-Length": str(MOST_BYTES + 1)})[0] == 413
    assert ask(port, "/predict", iter([b" " * 2**20] * (MOST_BYTES // 2**20) + [b" "]))[0] == 413


def test_many_clients_get_their_own_answers(served):
    model, port = served
    rows = shop(64, 2).to_dict("records")
    rows[30]["income"] = "lots"
    with ThreadPoolExecutor(32) as clients:
        answers = list(clients.map(lambda row: ask(port, "/predict", {"rows": [row]}), rows))
    assert [status for status, _ in answers] == [200] * 30 + [422] + [200] * 33
    found = pd.DataFrame([answer["predictions"][0] for status, answer in answers if status == 200])
    pd.testing.assert_frame_equal(found, model.predict(rows[:30] + rows[31:]), rtol=1e-5)


@pytest.mark.parametrize("step", ["plain_inputs", "columns_for"])
def test_a_librarys_error_fails_only_its_own_request(served, monkeypatch, step):
    model, real = served[0], getattr(answers, step)
    answering = answers.Answers(model)

    def failing(model, rows, *others):
        if len(rows) == 3 if step == "plain_inputs" else rows.rows >= 3:
            raise ZeroDivisionError
        return real(model, rows, *others)

    monkeypatch.setattr(answers, step, failing)
    first, failed, last = answering([PredictBody(rows=rows) for rows in (ROWS[:1], ROWS[:3], ROWS[3:])])
    assert isinstance(failed, ZeroDivisionError)
    found = pd.DataFrame(first["predictions"] + last["predictions"])
    pd.testing.assert_frame_equal(found, model.predict(ROWS[:1] + ROWS[3:]), rtol=1e-5)


def test_health_answers_while_the_model_works_on_one_row(served, monkeypatch):
    started, may_end, real = threading.Event(), threading.Event(), answers.columns_for

    def slow(*arguments):
        started.set()
        assert may_end.wait(10)
        return real(*arguments)

    monkeypatch.setattr(answers, "columns_for", slow)
    with ThreadPoolExecutor(1) as client:
        waiting = client.submit(ask, served[1], "/predict", {"rows": ROWS[:1]})
        assert started.wait(10) and ask(served[1], "/health")[0] == 200
        may_end.set()
        assert waiting.result()[0] == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Content-Type": "text/plain; application/json"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Origin": "https://shop.example"}, 415),
        *(({"Host": host}, 200) for host in ("localhost:8000", "LOCALHOST.", "[::1]:80", "app.localhost")),
        *(({"Host": host}, 400) for host in ("shop.example:8000", "localhost.shop.example", "127.0.0.1.example", "[")),
    ],
    ids=str,
)
def test_what_a_web_page_could_send_is_refused(served, headers, status):
    assert ask(served[1], "/predict", {"rows": ROWS}, **headers)[0] == status
    assert ask(served[1], "/openapi.json", **headers)[0] == (400 if status == 400 else 200)


def test_a_server_for_other_machines_checks_the_names_that_browsers_use(served):
    with in_a_thread(served[0], hosts=["Models.example"], is_local=False) as port:
        assert ask(port, "/schema", Host="any.example")[0] == 200
        assert ask(port, "/schema", Host="models.example:80", Origin="http://models.example")[0] == 200
        assert "--allow-host" in ask(port, "/schema", Host="any.example", Origin="http://any.example")[1]["detail"]


def test_the_api_page_names_no_other_site_and_escapes_the_columns():
    model = quick_fit(shop(100).rename(columns={"income": "<b>income</b>"}), "spend", model="ridge")
    with in_a_thread(model) as port:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", "/docs")
        page = connection.getresponse().read().decode()
    assert "&lt;b&gt;income" in page and "<b>" not in page and "//" not in page and "POST /predict" in page


def test_a_long_request_is_answered_too(served):
    model, port = served
    rows = shop(MOST_ROWS, 3).to_dict("records")
    assert ask(port, "/predict", {"rows": rows})[1]["predictions"] == model.predict(rows).to_dict("records")


def test_the_description_has_the_models_columns_and_an_example_that_works(served):
    model, port = served
    described = ask(port, "/schema")[1]
    assert set(described["row"]["required"]) == set(ROWS[0]) - {"id", "clicked", "spend", "tier"}
    assert list(described["prediction"]["properties"]) == list(model.predict(ROWS))
    request = ask(port, "/openapi.json")[1]["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
    assert request["schema"]["properties"]["rows"]["items"] == described["row"]
    assert ask(port, "/predict", request["schema"]["examples"][0])[0] == 200
    assert "combine" in ask(port, "/rank", {"context": {}, "candidates": ROWS})[1]["detail"]


@pytest.mark.parametrize("when", ["2024-03-15 20:00", "15 Mar 2024 20:00"])
def test_a_ranker_behind_a_token(when):
    model = polytask.load(ROOT / "tests/stored/2-ranker")
    candidates = [{"item": f"v{number}", "note": "kept"} for number in range(20)]
    body = {"context": {"user": "u7", "time": when, "clicked": ["v3", "v41"]}, "candidates": candidates, "top": 3}
    with in_a_thread(model, token="secret") as port:
        assert ask(port, "/rank", body)[0] == ask(port, "/schema", Authorization="Bearer other")[0] == 401
        assert ask(port, "/health")[0] == 200
        found = ask(port, "/rank", body, Authorization="Bearer secret")[1]["candidates"]
        both = ask(port, "/rank", body | {"candidates": [{"item": "v1", "USER": "u1"}]}, Authorization="Bearer secret")
    pd.testing.assert_frame_equal(pd.DataFrame(found), model.rank(**body).reset_index(drop=True))
    assert both[0] == 422 and "both have 'user'" in both[1]["detail"]


def test_an_unseen_task_is_refused_unless_it_is_asked_for():
    model = quick_fit(shop(200).query("city != 'Oslo'"), "spend", task_column="city", epochs=1)
    rows = [ROWS[0] | {"city": city} for city in ("New York", "Oslo")]
    with in_a_thread(model) as port:
        assert "'city' has the value 'Oslo' in data row 2" in ask(port, "/predict", {"rows": rows})[1]["detail"]
        answer = ask(port, "/predict", {"rows": rows, "unseen_tasks": True})[1]
        assert ask(port, "/predict", {"rows": ask(port, "/schema")[1]["row"]["examples"]})[0] == 200
    assert answer["predictions"] == model.predict(rows, unseen_tasks=True).to_dict("records")


@pytest.mark.parametrize("workers", [2, 1])
@pytest.mark.slow
def test_the_command_finishes_an_open_request_on_sigterm(shop_run, workers):
    content = json.dumps({"rows": ROWS}).encode()
    with as_a_command(shop_run, "--workers", workers) as (process, port):
        with socket.create_connection(("127.0.0.1", port)) as hangs_up:
            hangs_up.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", "/health")
        connection.getresponse().read()
        connection.request("POST", "/predict", content[:10], {"Content-Length": str(len(content))})
        time.sleep(0.3)
        process.terminate()
        time.sleep(1)
        connection.send(content[10:])
        assert len(json.load(connection.getresponse())["predictions"]) == len(ROWS)
        assert "Traceback" not in process.communicate(timeout=60)[1]


def test_what_keeps_it_from_starting_gets_one_message(shop_run, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --host or --port" in cli("serve", shop_run, "--port", taken.getsockname()[1])[2]
    assert "There is no model in" in cli("serve", "nowhere", "--port", 0)[2]
    assert "token is empty" in cli("serve", shop_run, "--token", "")[2]
