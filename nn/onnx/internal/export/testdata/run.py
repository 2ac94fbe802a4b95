"""Checks each model.onnx below a folder, and runs it in ONNX Runtime.

For each N.in.npz beside it, it writes N.out.npz. What goes wrong is written to error.txt.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.log_severity_level = 4
for path in Path(sys.argv[1]).glob("*/model.onnx"):
    try:
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path, options)
        for inputs in path.parent.glob("*.in.npz"):
            results = session.run(None, dict(np.load(inputs)))
            np.savez(str(inputs).replace(".in.npz", ".out.npz"), *results)
    except Exception as error:
        (path.parent / "error.txt").write_text(str(error))
