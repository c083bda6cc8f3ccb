"""A real, weak model behind llama.cpp on loopback.

    with llama_server() as base_url:
        ...  # configure a model with this `base_url` and with SETTINGS

The first use installs llama.cpp, then downloads and converts the model, all under `.cache/llama`.
A part that is missing or broken fails the test.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SETTINGS = {"model": "smollm2", "tools": "schema", "context": 8192, "max_output": 300}
CACHE = Path(__file__).resolve().parents[2] / ".cache" / "llama"

_START_SECONDS = 120


@contextmanager
def llama_server(*more_options, nice=0):
    from filelock import FileLock  # not at the top: the converter runs this file in an environment of its own

    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"):
        program, weights = _program(), _weights()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # The fixed seed and no temperature make a run repeat on one machine.
    options = f"--host 127.0.0.1 --port {port} -c {SETTINGS['context']} --parallel 1 --jinja --temp 0 --seed 1"
    log = CACHE / "server.log"
    with log.open("wb") as output:
        command = ["nice", "-n", str(nice), program, "-m", weights, *options.split(), *more_options]
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        _wait_until_ready(server, port, log)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def _wait_until_ready(server, port, log):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health", timeout=5):
            return
        with suppress(subprocess.TimeoutExpired):
            server.wait(0.1)
    raise RuntimeError(f"llama-server did not start:\n{log.read_text(errors='replace')[-3000:]}")


def _program():
    prefix = CACHE / "env"
    if not (program := prefix / "bin" / "llama-server").exists():
        if not shutil.which("micromamba"):
            raise RuntimeError("micromamba is not on PATH. Install it: it fetches llama.cpp from conda-forge.")
        _run("micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*")
    return program


def _weights():
    if not (weights := CACHE / f"{Path(MODEL).name}-q8_0.gguf").exists():
        work = CACHE / "conversion"
        _run(sys.executable, "-m", "venv", work)
        _run(work / "bin" / "python", "-m", "pip", "install", "-q", "gguf", "huggingface_hub", "numpy")
        _run(work / "bin" / "python", "-P", __file__, work / "download", work / "model.gguf")
        (work / "model.gguf").rename(weights)
        shutil.rmtree(work)
    return weights


def _run(*argv):
    subprocess.run(list(map(os.fspath, argv)), check=True)


def _convert(folder, target):
    """This build of llama.cpp comes without its converter."""
    import gguf
    from huggingface_hub import hf_hub_download

    def fetch(name):
        return Path(hf_hub_download(MODEL, name, local_dir=folder))

    config, tokenizer, chat = (
        json.loads(fetch(f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(target, "llama")
    _describe_shape(writer, config)
    _describe_tokens(writer, config, tokenizer, chat)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, values in _tensors(fetch("model.safetensors")):
        if count := heads.get(name.split(".")[-2]):
            # The checkpoint rotates a head's two halves against each other, and llama.cpp rotates neighbours.
            values = values.reshape(count, 2, -1, values.shape[1]).transpose(0, 2, 1, 3).reshape(values.shape)
        name = names.get_name(name, try_suffixes=(".weight",))
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quantize(values, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _describe_tokens(writer, config, tokenizer, chat):
    from gguf import TokenType

    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.CONTROL if token in special else TokenType.NORMAL for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])


def _tensors(path):
    """NumPy has no bfloat16, but one is the upper half of a float32."""
    import numpy

    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        index.pop("__metadata__", None)
        data_start = file.tell()
        for name, entry in index.items():
            assert entry["dtype"] == "BF16", f"{name} is {entry['dtype']}"
            start, end = entry["data_offsets"]
            file.seek(data_start + start)
            halves = numpy.frombuffer(file.read(end - start), "<u2")
            yield name, (halves.astype(numpy.uint32) << 16).view(numpy.float32).reshape(entry["shape"])


if __name__ == "__main__":
    _convert(*sys.argv[1:])
