"""TF Serving's protocol, against the local server or against TF Serving itself.

For the latter, see "Testing against TF Serving" in docs/deployment.md.
"""

import base64
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
import urllib3
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from serving.client import Client
from serving.errors import ServingError
from serving.settings import MAX_REQUEST_BYTES
from serving.warmup import predict_request
from tests.serving.cases import ROWS, VISITS, assert_all_right, assert_right
from tests.serving.running import Addresses, running
from tests.serving.shop import columns, make_shop

REAL = os.environ.get("NEXTITEM_TEST_REST"), os.environ.get("NEXTITEM_TEST_GRPC")
local_only = pytest.mark.skipif(all(REAL), reason="TF Serving has no such limit")
MODEL = "/v1/models/nextitem"
GOOD = {"user": "u1", "history": ["007"]}


@pytest.fixture(scope="module")
def server(exported, tmp_path_factory):
    if all(REAL):
        yield Addresses(*REAL)
        return
    with running(exported("cafe").parent, tmp_path_factory.mktemp("server") / "log") as addresses:
        yield addresses


@pytest.fixture(scope="module")
def shop():
    return make_shop("cafe")


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


def call(server, body=None, path=f"{MODEL}:predict", **options):
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    method = "GET" if body is None else "POST"
    response = urllib3.request(method, server.rest + path, body=data, retries=False, **options)
    return response.status, response.json()


def assert_refused(server, status, *args, **options):
    code, answer = call(server, *args, **options)
    assert (code, list(answer)) == (status, ["error"])
    assert call(server, {"instances": [GOOD]})[0] == 200


@pytest.mark.parametrize("signature", ROWS)
def test_rows_columns_grpc_and_the_client_are_right(server, channel, shop, signature):
    rows = ROWS[signature]
    inputs = columns(rows)
    _, answer = call(server, {"signature_name": signature, "inputs": inputs})
    assert_all_right(shop, signature, rows, answer["outputs"])

    instances = [dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)]
    _, answer = call(server, {"signature_name": signature, "instances": instances})
    from_client = Client(server.rest, batch_size=5).predict(signature, rows)
    for row, padded, trimmed in zip(rows, answer["predictions"], from_client, strict=True):
        assert_right(shop, signature, row, padded)
        assert_right(shop, signature, row, trimmed)
        assert "" not in trimmed.get("items", ())
        assert len(trimmed["scores"]) == len(row.get("candidates", trimmed["scores"]))

    response = PredictionServiceStub(channel).Predict(predict_request(signature, inputs))
    outputs = {key: tf.make_ndarray(tensor) for key, tensor in response.outputs.items()}
    decode = np.vectorize(bytes.decode, [object])
    outputs = {key: decode(x) if x.dtype == object else x for key, x in outputs.items()}
    assert_all_right(shop, signature, rows, outputs)
    assert response.model_spec.version.value == 1


def test_equal_requests_in_other_words(server):
    expected = call(server, {"instances": [GOOD]})
    encoded = GOOD | {"history": [{"b64": base64.b64encode(b"007").decode()}]}
    assert call(server, {"instances": [encoded], "signature_name": "", "note": 1}) == expected
    assert call(server, {"instances": [GOOD]}, f"{MODEL}/versions/1:predict") == expected
    inputs = columns([GOOD])
    assert call(server, {"inputs": inputs | {"extra": 1}}) == call(server, {"inputs": inputs})


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{not json",
        b"\xff\xfe",
        [],
        {},
        {"instances": []},
        {"instances": GOOD},
        {"instances": [["007"]]},
        {"instances": [GOOD], "inputs": columns([GOOD])},
        {"instances": [GOOD], "signature_name": "missing"},
        {"instances": [GOOD], "signature_name": 7},
        {"instances": [{"history": ["007"]}]},
        {"instances": [GOOD | {"k": 3}]},
        {"instances": [GOOD, GOOD | {"history": ["7", "0"]}]},
        {"instances": [GOOD | {"history": [7]}]},
        {"instances": [GOOD | {"history": [None]}]},
        {"instances": [GOOD | {"history": [{"b64": "?"}]}]},
        {"instances": [GOOD | {"history": "007"}]},
        {"instances": [GOOD | {"history": ["7", ["0"]]}]},
        {"instances": [GOOD | {"history": json.loads("[" * 70 + "]" * 70)}]},
        {"instances": [GOOD] * 1025},
        {"inputs": [["007"]]},
        {"inputs": {"history": [["007"]]}},
        {"inputs": {"user": ["", ""], "history": [["7"], []]}},
        {"inputs": {"user": ["", ""], "history": [["7"]]}},
        {"inputs": {"user": "", "history": [["7"]]}},
        {"inputs": {"user": [], "history": []}},
        *(
            {"signature_name": "similar", "instances": [{"item": "7", "k": k}]}
            for k in ("3", 3.0, True, 2**31, [3])
        ),
    ],
    ids=lambda body: repr(body)[:80],
)
def test_a_bad_body_gets_400_and_the_server_goes_on(server, body):
    assert_refused(server, 400, body)


@pytest.mark.parametrize(
    ("status", "body", "path"),
    [
        (404, {"instances": [GOOD]}, "/v1/models/other:predict"),
        (404, {"instances": [GOOD]}, f"{MODEL}/versions/9:predict"),
        (400, {"instances": [GOOD]}, f"{MODEL}/labels/stable:predict"),
        (400, {"instances": [GOOD]}, MODEL),
        (400, None, f"{MODEL}:predict"),
        (404, None, "/v1/models/other"),
        (404, None, f"{MODEL}/versions/9"),
        (404, None, "/v1/models/other/metadata"),
    ],
)
def test_a_bad_path(server, status, body, path):
    assert_refused(server, status, body, path)


@local_only
def test_an_oversized_or_undecodable_body(server, channel):
    huge = GOOD | {"user": "x" * MAX_REQUEST_BYTES}
    assert_refused(server, 413, {"instances": [huge]})
    assert_refused(server, 400, b"not gzip", headers={"Content-Encoding": "gzip"})
    with pytest.raises(grpc.RpcError) as refusal:
        PredictionServiceStub(channel).Predict(predict_request("", columns([huge])))
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    request = predict_request("", columns([GOOD]))
    request.inputs["history"].tensor_shape.dim[1].size = 2**40
    with pytest.raises(grpc.RpcError, match="at most"):
        PredictionServiceStub(channel).Predict(request)


def test_status_and_metadata(server, channel):
    status = {"error_code": "OK", "error_message": ""}
    expected = {"model_version_status": [{"version": "1", "state": "AVAILABLE", "status": status}]}
    assert call(server, path=MODEL) == call(server, path=f"{MODEL}/versions/1") == (200, expected)
    _, answer = call(server, path=f"{MODEL}/metadata")
    assert answer["model_spec"] == {"name": "nextitem", "signature_name": "", "version": "1"}
    signatures = answer["metadata"]["signature_def"]["signature_def"]
    assert {name: set(signatures[name]["inputs"]) for name in ROWS} == {
        name: set(rows[0]) for name, rows in ROWS.items()
    }

    spec = {"name": "nextitem"}
    request = get_model_status_pb2.GetModelStatusRequest(model_spec=spec)
    [state] = ModelServiceStub(channel).GetModelStatus(request).model_version_status
    assert (state.version, state.state) == (1, state.AVAILABLE)
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec)
    with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        PredictionServiceStub(channel).GetModelMetadata(request)
    request.metadata_field.append("signature_def")
    definitions = get_model_metadata_pb2.SignatureDefMap()
    response = PredictionServiceStub(channel).GetModelMetadata(request)
    assert response.metadata["signature_def"].Unpack(definitions)
    assert set(ROWS) <= set(definitions.signature_def)


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda r: setattr(r.model_spec, "name", "other"), "NOT_FOUND"),
        (lambda r: setattr(r.model_spec.version, "value", 9), "NOT_FOUND"),
        (lambda r: setattr(r.model_spec, "signature_name", "missing"), "FAILED_PRECONDITION"),
        (lambda r: r.inputs.pop("user"), "INVALID_ARGUMENT"),
        (lambda r: r.inputs["user"].CopyFrom(tf.make_tensor_proto([7])), "INVALID_ARGUMENT"),
        (lambda r: r.inputs["user"].tensor_shape.dim.add(size=1), "INVALID_ARGUMENT"),
        (lambda r: r.output_filter.append("missing"), "INVALID_ARGUMENT"),
    ],
)
def test_grpc_refusals(channel, spoil, code):
    request = predict_request("", columns([GOOD]))
    spoil(request)
    with pytest.raises(grpc.RpcError) as refusal:
        PredictionServiceStub(channel).Predict(request)
    assert refusal.value.code().name == code


def test_grpc_takes_tensorflow_s_own_tensors_and_an_output_filter(channel, shop):
    request = predict_request("similar", {})
    request.inputs["item"].CopyFrom(tf.make_tensor_proto(["7", "0"]))
    request.inputs["k"].CopyFrom(tf.make_tensor_proto([1, 1]))
    request.output_filter.append("items")
    outputs = PredictionServiceStub(channel).Predict(request).outputs
    assert list(outputs) == ["items"]
    expected = [shop.similar(item, 1)[0][0].encode() for item in ("7", "0")]
    assert outputs["items"].string_val == expected


def test_the_client_recommends_in_order_and_splits_large_batches(server, shop):
    client = Client(server.rest)
    histories, users = ([visit[key] for visit in VISITS] for key in ("history", "user"))
    exclude = ["7", "x" * (MAX_REQUEST_BYTES // 3)]
    answers = client.recommend(histories, users=users, k=3, exclude=exclude)
    expected = [shop.recommend(**visit, k=3, exclude=exclude)[0] for visit in VISITS]
    assert [answer["items"] for answer in answers] == expected
    assert client.recommend([["7"]], allow_items=[])[0]["items"] == []
    assert client.recommend([]) == []
    with pytest.raises(ServingError, match="list of ids"):
        client.recommend(["007", "7"])
    with pytest.raises(ServingError, match="400"):
        client.recommend([[7]])


def test_the_examples_in_the_docs_work(server, shop, capsys):
    page = Path(__file__).parents[2].joinpath("docs/deployment.md").read_text(encoding="utf-8")
    page = page.replace("http://127.0.0.1:8501", server.rest).replace("127.0.0.1:8500", server.grpc)
    answers = []
    for command in re.findall(r"```sh\n(curl .*?)```", page, re.S):
        _, _, url, *data = shlex.split(command.replace("\\\n", ""))
        answers.append(call(server, data[1].encode() if data else None, url[len(server.rest) :]))
    assert [status for status, _ in answers] == [200] * 4
    best = shop.recommend("", ["007", "7"])[0]
    assert answers[0][1]["predictions"][0]["items"] == best
    for code in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(code, {})
    printed = capsys.readouterr().out
    assert str([item.encode() for item in best]) in printed
    assert str(shop.similar("007", 5)[0]) in printed


def test_the_calls_of_the_placements_page_are_answered(server):
    page = Path(__file__).parents[2].joinpath("docs/placements.md").read_text(encoding="utf-8")
    script = re.findall(r"```console\n(.*?)```", page, re.S)[0].replace("$ ask", "echo; ask")
    script = script.replace("http://127.0.0.1:8501", server.rest)
    printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout
    home, *others = (json.loads(line)["predictions"][0] for line in printed.split("\n") if line)
    assert home["model"] == ""  # This export has only the default placements.
    assert others[0]["items"][:2] == ["007", ""]
    assert [bool(answer["items"][0]) for answer in others] == [True] * 5
