"""Feeding data to a model, and training it: in this process, or on Dask's workers."""

from arrayproto.common.providers import publish as _publish
from arrayproto.training._callbacks import Callback, EarlyStopping, accuracy
from arrayproto.training._data import ArrayDataset, DataLoader
from arrayproto.training._parallel import DataParallel, ModelParallel, PipelineParallel
from arrayproto.training._trainer import Trainer

__all__ = [
    "ArrayDataset",
    "Callback",
    "DataLoader",
    "DataParallel",
    "EarlyStopping",
    "ModelParallel",
    "PipelineParallel",
    "Trainer",
    "accuracy",
]
_publish(globals())
