import os

# Test modules import TensorFlow directly, so set what pipeline/frameworks.py would.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
os.environ["TF_USE_LEGACY_KERAS"] = "1"
