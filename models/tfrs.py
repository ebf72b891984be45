"""TensorFlow Recommenders, which refuses to import unless `tf.keras` is Keras 2.

The variable changes `tf.keras` only: `import keras` stays Keras 3. Use only the parts that have no
weights, since a Keras 3 model does not train those of a Keras 2 layer.
"""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import tensorflow_recommenders as tfrs

__all__ = ["tfrs"]
