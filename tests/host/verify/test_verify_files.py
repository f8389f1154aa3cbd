"""Files as people save them are read, and damaged ones are refused with their cause."""

from __future__ import annotations

import io
import os
import pickle
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from plain_attention import attend, attnkit, random_inputs, save, verify
from safetensors.numpy import load_file, save_file

Arrays = dict[str, Any]


@pytest.fixture
def arrays() -> Arrays:
    inputs = random_inputs((2, 4, 2, 5, 9, 8))
    inputs.update(mask=torch.rand(5, 9) < 0.7, kv_lens=torch.tensor([9, 6]))
    return {n: t.numpy() for n, t in {**inputs, "out": attend(inputs)["out"].float()}.items()}


def npy_bytes(array: Any, version: tuple[int, int] | None = None) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def expect_pass(*arguments: object) -> str:
    found = verify(*arguments)
    assert found.status == 0, found.text
    return found.text


def expect_refusal(cause: str, *arguments: object) -> None:
    found = verify(*arguments)
    assert (found.status, cause in found.text) == (2, True), found.text


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("real", "integer"), [("f4", "i4"), ("f8", "i8")])
def test_npy(
    tmp_path: Path,
    arrays: Arrays,
    version: tuple[int, int],
    byte_order: str,
    order: str,
    real: str,
    integer: str,
) -> None:
    folder = tmp_path / "déjà vu"
    folder.mkdir()
    for name, array in arrays.items():
        code = byte_order + {"f": real, "i": integer, "b": "b1"}[array.dtype.kind]
        (folder / f"{name}.npy").write_bytes(npy_bytes(array.astype(code, order=order), version))
    expect_pass(folder)


def test_16_bit_npy(tmp_path: Path) -> None:
    forms: list[tuple[torch.dtype, Callable[[torch.Tensor], Any]]] = [
        (torch.float16, lambda tensor: tensor.numpy().astype(">f2", order="F")),
        (torch.bfloat16, lambda tensor: tensor.view(torch.int16).numpy().view("V2")),
    ]
    for dtype, store in forms:
        inputs = random_inputs(dtype=dtype)
        tensors = {**inputs, "out": attend(inputs)["out"].to(dtype)}
        np.savez(tmp_path / "dump.npz", **{name: store(t) for name, t in tensors.items()})
        assert ("bf16" in expect_pass(tmp_path / "dump.npz")) == (dtype == torch.bfloat16)


@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_for_verify_and_compute(
    tmp_path: Path, arrays: Arrays, monkeypatch: pytest.MonkeyPatch, write: Any, zip64: bool
) -> None:
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    path, result = tmp_path / "a = b.npz", tmp_path / "out.safetensors"
    write(path, **arrays)
    assert (b"PK\x06\x06" in path.read_bytes()) == zip64
    expect_pass(path)
    assert attnkit("compute", "attention", path, "--device=cpu", "--out", result).returncode == 0
    np.testing.assert_allclose(load_file(result)["out"], arrays["out"], rtol=2e-7)
    assert attnkit("compute", "attention", path, "--device=cpu", "--out", path).returncode == 2


def test_a_large_compressed_tensor(tmp_path: Path) -> None:
    x = torch.randn(300, 1000)
    np.savez_compressed(tmp_path / "x.npz", x=x.numpy(), y=x.softmax(-1).numpy())
    assert verify(tmp_path / "x.npz", operation="softmax").status == 0


@pytest.mark.parametrize(
    "names",
    [
        "Q K V attn_mask seq_lens O",
        "query key value attention_mask cache_seqlens output",
        "layer.0.query_states attn/K Value Mask kv_lens attn_output",
    ],
)
def test_names_and_metadata(tmp_path: Path, arrays: Arrays, names: str) -> None:
    arrays["mask"] = arrays["mask"].astype(np.uint8)
    renamed = dict(zip(names.split(), arrays.values(), strict=True), position_ids=np.arange(5))
    save_file(renamed, tmp_path / "dump", metadata={"format": "pt", "by": "Zoë"})
    assert "not used: position_ids" in expect_pass(tmp_path / "dump")


@pytest.mark.parametrize("form", ["d{}", "grad_{}", "{}_grad", "{}.grad"])
def test_names_of_gradients(tmp_path: Path, form: str) -> None:
    inputs = random_inputs()
    dout = torch.randn_like(inputs["q"])
    results = attend({**inputs, "dout": dout})
    gradients = {form.format(name): results[f"d{name[0]}"] for name in ("query", "k", "value")}
    path = tmp_path / "dump.safetensors"
    found = verify(save(path, {**inputs, **gradients, form.format("output"): dout}))
    assert (found.status, [case["name"] for case in found.report["cases"]]) == (
        0,
        ["dq", "dk", "dv"],
    )
    expect_refusal("without dout", save(path, {**inputs, **gradients}))


@pytest.mark.parametrize("name", ["out", "lse", "dq", "dv"])
@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_result_under_an_unknown_name_never_passes(
    tmp_path: Path, name: str, is_swapped: bool
) -> None:
    inputs = random_inputs()
    inputs["dout"] = torch.randn_like(inputs["q"])
    tensors, path = {**inputs, **attend(inputs)}, tmp_path / "dump.safetensors"
    wrong = torch.zeros_like(tensors[name].transpose(1, 2) if is_swapped else tensors[name])
    assert "not used: mine" in expect_pass(save(path, {**tensors, "mine": wrong}))
    del tensors[name]
    cause = f'"mine" has an unknown name and the shape of the result {name}'
    expect_refusal(cause, save(path, {**tensors, "mine": wrong}))
    expect_pass(*(f"{known}={path}:{known}" for known in tensors))


def test_named_operands(tmp_path: Path, arrays: Arrays) -> None:
    for index, array in enumerate(arrays.values()):
        np.save(tmp_path / f"tensor {index}.npy", array)
    expect_pass(*(f"{name}={tmp_path}/tensor {index}.npy" for index, name in enumerate(arrays)))
    path = tmp_path / "both.npz"
    np.savez(path, **arrays, output=-arrays["out"], mine=arrays["out"])
    expect_refusal("listed twice", path)
    expect_pass(path, f"out={path}:mine")
    expect_refusal("no such tensor", path, f"out={path}:yours")


def test_ambiguous_layouts(tmp_path: Path) -> None:
    inputs = random_inputs((1, 2, 2, 6, 6, 8))
    tensors, path = {**inputs, "out": attend(inputs)["out"]}, tmp_path / "dump.safetensors"
    assert "--layout bshd" in expect_pass(save(path, tensors))
    assert "ambiguous" not in expect_pass(path, "--layout=bhsd")
    expect_pass(save(path, {name: tensor[0, 0] for name, tensor in tensors.items()}))
    expect_refusal("ambiguous", save(path, {name: tensor[0] for name, tensor in tensors.items()}))
    expect_pass(path, "--layout=bhsd")
    merged = tensors["out"].transpose(1, 2).flatten(2)
    expect_refusal("--out-layout bshd", save(path, {**inputs, "out": merged}))
    expect_pass(path, "--out-layout=bshd")
    expect_refusal("no result to judge", save(path, inputs))
    swapped = {name: tensor.transpose(1, 2) for name, tensor in random_inputs().items()}
    expect_refusal("fit --layout bshd", save(path, swapped))


def test_text_is_passed_over_unless_it_is_needed(tmp_path: Path, arrays: Arrays) -> None:
    path = tmp_path / "dump.npz"
    np.savez(path, **arrays, model="Zoë's", labels=[b"first", b"second"], comment="")
    assert "not used: model, labels, comment" in expect_pass(path)
    np.savez(path, **{**arrays, "mask": "causal"})
    expect_refusal("tensor mask: it holds text", path)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8_is_passed_over_unless_it_is_needed(tmp_path: Path, arrays: Arrays, dtype: Any) -> None:
    path = tmp_path / "dump.safetensors"
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    assert "not used: cache" in expect_pass(
        save(path, {**tensors, "cache": tensors["k"].to(dtype)})
    )
    save(path, {**tensors, "k": tensors["k"].to(dtype)})
    expect_refusal("tensor k: its dtype is F8_E", path)


def test_pickles_are_refused(tmp_path: Path, arrays: Arrays) -> None:
    objects = np.array([{"q": 1}], dtype=object)
    np.save(tmp_path / "q.npy", objects)
    np.savez_compressed(tmp_path / "dump.npz", **arrays, extra=objects)
    torch.save(random_inputs(), tmp_path / "new.pt")
    torch.save(random_inputs(), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    (tmp_path / "plain.pkl").write_bytes(pickle.dumps(arrays))
    for path in tmp_path.iterdir():
        expect_refusal("pickled", path)


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors"])
def test_truncated_files(tmp_path: Path, arrays: Arrays, suffix: str) -> None:
    np.save(tmp_path / "q.npy", arrays["q"])
    np.savez_compressed(tmp_path / "q.npz", **arrays)
    save_file(arrays, tmp_path / "q.safetensors")
    path = tmp_path / f"q.{suffix}"
    whole = path.read_bytes()
    for size in (9, 60, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        expect_refusal("truncated", path)


def test_a_damaged_archive_never_passes_wrongly(tmp_path: Path, arrays: Arrays) -> None:
    path = tmp_path / "dump.npz"
    np.savez_compressed(path, **arrays)
    whole = path.read_bytes()
    right = verify(path).report["cases"][0]["limit_fraction"]
    for place in range(0, len(whole), 29):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :])
        found = verify(path)
        if found.status != 2 and b"npy" not in whole[place - 3 : place + 12]:
            assert found.report["cases"][0]["limit_fraction"] == right


def lying_archive(path: Path, content: bytes, claimed_bytes: int) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("q.npy", content)
    whole = bytearray(path.read_bytes())
    struct.pack_into("<I", whole, whole.rindex(b"PK\x01\x02") + 24, claimed_bytes)
    path.write_bytes(whole)


def test_sizes_that_lie_cost_no_memory(tmp_path: Path) -> None:
    stream = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (1, 1, 2**21, 128)}
    np.lib.format.write_array_header_1_0(stream, fields)
    header = stream.getvalue()
    (tmp_path / "q.npy").write_bytes(header + bytes(64))
    (tmp_path / "q.safetensors").write_bytes(struct.pack("<Q", 2**40) + b"{}")
    lying_archive(tmp_path / "impossible.npz", header, len(header) + 2**30)
    lying_archive(tmp_path / "plausible.npz", header + os.urandom(2**21), len(header) + 2**30)
    for path in tmp_path.iterdir():
        done = attnkit("verify", "attention", path, max_megabytes=256)
        assert (done.returncode, "truncated" in done.stderr) == (2, True)
        assert path.name in done.stderr
