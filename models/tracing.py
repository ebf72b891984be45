"""Lets several graphs share one trace of a costly method. Tracing takes seconds, in Python."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import keras

Method = TypeVar("Method", bound=Callable[..., Any])


def traced_once(method: Method) -> Method:
    """Trace a method of tensors once for each object and each structure of its arguments.

    Only the last axis of a float tensor keeps its length. Outside a graph, nothing changes.
    """
    if keras.config.backend() != "tensorflow":
        return method
    import tensorflow as tf

    graphs: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()

    def relaxed(tensor: Any) -> Any:
        kept = tensor.shape[-1:] if tensor.dtype.is_floating else []
        return tf.TensorSpec([*[None] * (len(tensor.shape) - len(kept)), *kept], tensor.dtype)

    @functools.wraps(method)
    def call(owner: Any, *arguments: Any) -> Any:
        if tf.executing_eagerly():
            return method(owner, *arguments)
        specs = tf.nest.map_structure(lambda x: x if x is None else relaxed(x), arguments)
        own, weak_owner = graphs.setdefault(owner, {}), weakref.ref(owner)
        if repr(specs) not in own:
            function = tf.function(lambda *x: method(weak_owner(), *x), autograph=False)
            own[repr(specs)] = function.get_concrete_function(*specs)
        return own[repr(specs)](*arguments)

    return cast(Method, call)
