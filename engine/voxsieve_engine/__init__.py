"""The numerics of speaker search: audio, features, models, scoring, indexes and evaluation."""

import os

# onnxruntime, huggingface_hub and hf_xet send telemetry by default, and read these variables once, when they load.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
