# The public names. Type checkers and editors read this file, and so does __init__.py.

from pipeline.demo import demo
from pipeline.errors import RefusedError, StorageError
from pipeline.recommend import audience, recommend, recommend_all
from pipeline.release.nights import status
from pipeline.stages import (
    evaluate,
    evaluate_export,
    export,
    prepare,
    publish,
    refresh,
    run,
    train,
    tune,
)
from pipeline.vectors import item_vectors, user_vectors
from pipeline.weights import load as load_model
from pipeline.weights import load_file as load_model_file
from pipeline.workbench import Workbench
from preprocessing.dataset import Dataset
from preprocessing.errors import InputError, NoNewEventsError
from serving.client import Client
from serving.errors import NoSignatureError, NotFoundError, ServingError
from serving.publishing import rollback
from serving.server import serve
from serving.session import Session

__all__ = [
    "Client", "Dataset", "InputError", "NoNewEventsError", "NoSignatureError", "NotFoundError",
    "RefusedError", "ServingError", "Session", "StorageError", "Workbench", "audience", "demo",
    "evaluate", "evaluate_export", "export", "item_vectors", "load_model", "load_model_file",
    "prepare", "publish", "recommend", "recommend_all", "refresh", "rollback", "run", "serve",
    "status", "train", "tune", "user_vectors",
]  # fmt: skip
