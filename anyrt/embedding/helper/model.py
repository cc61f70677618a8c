"""A sentence-transformers model on ONNX Runtime."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

from anyrt.embedding import files

_MAX_TOKENS = 256


class Model:
    def __init__(self, folder: Path) -> None:
        def setting(file: str, key: str) -> Any:
            path = folder / file
            return json.loads(path.read_bytes()).get(key) if path.exists() else None

        tokenizer = Tokenizer.from_file(folder / files.TOKENIZER)
        most = min(setting(files.LENGTH, "max_seq_length") or _MAX_TOKENS, _MAX_TOKENS)
        tokenizer.truncation, tokenizer.padding = Truncation(max_length=most), None
        self._first_token = setting(files.POOLING, "pooling_mode_cls_token")
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # so that a backlog takes one core, at low priority
        with ThreadPoolExecutor(1) as beside:  # each takes about a second
            compiling = beside.submit(tokenizer.compile)
            self._session = onnxruntime.InferenceSession(
                files.weights_in(folder), options, providers=["CPUExecutionProvider"]
            )
        self._tokenizer = compiling.result()

    def embed(self, text: str) -> list[float]:
        """One at a time: in a quantised model, the others in a batch would change the result."""
        tokens = self._tokenizer.encode(text)
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask}
        given["token_type_ids"] = tokens.type_ids
        inputs = {each.name: np.array([given[each.name]]) for each in self._session.get_inputs()}
        states = self._session.run(None, inputs)[0][0]
        if states.ndim > 1:
            states = states[0] if self._first_token else states.mean(axis=0)
        return list(states.tolist())
