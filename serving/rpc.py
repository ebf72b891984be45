"""TF Serving's gRPC API: Predict, GetModelStatus and GetModelMetadata."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc

from serving.errors import NoSignatureError, NotFoundError, ServingError
from serving.service import Service
from serving.settings import MAX_REQUEST_BYTES


class _Servicer(
    prediction_service_pb2_grpc.PredictionServiceServicer,
    model_service_pb2_grpc.ModelServiceServicer,
):
    def __init__(self, service: Service) -> None:
        self._service = service

    def Predict(self, request: Any, context: Any) -> Any:
        with _refusing(context):
            return self._service.find(request.model_spec).predict(request)

    def GetModelStatus(self, request: Any, context: Any) -> Any:
        with _refusing(context):
            return self._service.status(request.model_spec)

    def GetModelMetadata(self, request: Any, context: Any) -> Any:
        with _refusing(context):
            if set(request.metadata_field) != {"signature_def"}:
                raise ServingError("metadata_field must be signature_def.")
            return self._service.find(request.model_spec).metadata()


def create_server(service: Service, executor: ThreadPoolExecutor) -> Any:
    options = {
        "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
        "grpc.so_reuseport": 0,  # Or a second server would silently take half of the calls.
    }
    server, servicer = grpc.server(executor, options=list(options.items())), _Servicer(service)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(servicer, server)
    model_service_pb2_grpc.add_ModelServiceServicer_to_server(servicer, server)
    return server


@contextmanager
def _refusing(context: Any) -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        context.abort(grpc.StatusCode.NOT_FOUND, str(error))
    except NoSignatureError as error:
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
    except ServingError as error:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
