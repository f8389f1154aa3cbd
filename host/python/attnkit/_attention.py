"""Attention, forward and backward."""

import ctypes
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal

from attnkit import _abi
from attnkit._call import Call, Data, Input, describe, require_rank, require_shape, round_length
from attnkit._device import Device
from attnkit._dtypes import F32, I32, ElementType
from attnkit._sequences import check_at_most, check_pages, find_longest, on_host
from attnkit._tensor import Tensor
from attnkit.errors import InvalidError

if TYPE_CHECKING:
    from typing_extensions import Unpack

# So that one plan serves a batch of packed sequences as they turn from prompts to decoding.
_LEAST_PACKED_QUERIES = 32
# A plan for this many keys already holds the program that merges split keys, which a growing
# cache would otherwise stop to compile.
_LEAST_PLANNED_KEYS = 4096

_AXES = {"bhsd": "B, H, S, D", "bshd": "B, S, H, D", "thd": "T, H, D"}
_SMALL_INPUTS = {
    "sinks": F32,
    "alibi_slopes": F32,
    "mask_factors": F32,
    "kv_lens": I32,
    "page_table": I32,
    "cu_seqlens_q": I32,
    "cu_seqlens_k": I32,
}

# What options put in a plan's description: a flag when true, a flag when given, or a number.
_SWITCHES = {
    name: getattr(_abi, f"AK_ATTENTION_{name.upper()}")
    for name, kind in _abi.PlainAttentionOptions.__annotations__.items()
    if kind is bool
}
_PRESENCE_FLAGS = {
    "alibi_slopes": _abi.AK_ATTENTION_ALIBI,
    "mask_factors": _abi.AK_ATTENTION_MASK_FACTORS,
    "cu_seqlens_q": _abi.AK_ATTENTION_PACKED,
    "scale": _abi.AK_ATTENTION_SCALE_SET,
}
_NUMBERS = {"scale", "dropout", *_abi.PlainAttentionOptions.__annotations__} - _SWITCHES.keys()

_Lengths = tuple[int, int, int, int]  # min_q_len, max_q_len, max_kv_len and page_size


class AttentionOptions(_abi.PlainAttentionOptions, total=False):
    """The keyword arguments of the attention functions, such as `causal`. None is the default."""

    layout: Literal["bhsd", "bshd", "thd"] | None  # default: bhsd, or thd with cu_seqlens_q
    offset: int | None  # query i is at position i + offset; default: kv_len - q_len
    window: tuple[int, int] | None  # keys visible before and after that position; -1: all
    scale: float | None  # default: 1 / sqrt(Dk)
    dropout: float | None  # the share of the weights that is dropped
    seed: int | None  # which dropout needs; the same one drops the same weights
    mask: Input | None  # bool (true attends) or added; broadcasts to (B, H, Sq, Sk)
    sinks: Input | None  # (H)
    alibi_slopes: Input | None  # (H)
    mask_factors: Input | None  # (H): what each head multiplies the mask by
    kv_len: int | None  # keys in use, when K and V have room for more
    kv_lens: Input | None  # (B): the keys of each sequence; kv_len is then only what to expect
    page_table: Input | None  # (B, n); K and V are then pools, with pages in the place of B
    cu_seqlens_q: (
        Input | None
    )  # (B + 1): where each packed sequence starts, then where the last ends
    cu_seqlens_k: Input | None  # default: cu_seqlens_q
    device: Device | None
    variant: str | None  # this variant or an error


_OPTIONS = frozenset(AttentionOptions.__annotations__)


@dataclass(frozen=True)
class AttentionResult(Generic[Data]):
    out: Data
    lse: Data  # f32 (B, H, Sq); packed: (H, T)
    stats: Data  # what the backward pass needs, in a form that only this version can read


@dataclass(frozen=True)
class AttentionGradients(Generic[Data]):
    dq: Data
    dk: Data
    dv: Data
    dsinks: Data | None
    dmask: Data | None = None  # f32, with `mask_gradient`


def _settle_layout(options: AttentionOptions) -> str:
    is_packed = options.get("cu_seqlens_q") is not None
    layout = options.get("layout") or ("thd" if is_packed else "bhsd")
    if layout not in _AXES:
        raise InvalidError(f"layout is {layout!r}; it must be one of {', '.join(_AXES)}")
    if is_packed != (layout == "thd"):
        raise InvalidError(f"layout is {layout}; cu_seqlens_q goes with thd, and thd with it")
    return layout


@functools.lru_cache
def _describe_sizes(
    types: tuple[int | None, ...], heads: tuple[int, ...], lengths: _Lengths
) -> bytes:
    """The part of a description that tensors decide. Filling it outlasts a short kernel."""
    names = "dtype k_dtype v_dtype mask_dtype head_count kv_head_count head_size value_head_size"
    names += " min_q_len max_q_len max_kv_len page_size"
    return bytes(
        _abi.ak_attention_desc(
            flags=_abi.AK_ATTENTION_WINDOW_LEFT_SET | _abi.AK_ATTENTION_WINDOW_RIGHT_SET,
            window_left=-1,
            window_right=-1,
            **dict(zip(names.split(), (*types, *heads, *lengths), strict=True)),
        )
    )


class _Problem:
    """A call's inputs on the device, with their axes in the library's order."""

    def __init__(self, call: Call[Any], qkv: tuple[Input, ...], options: AttentionOptions) -> None:
        if unknown := options.keys() - _OPTIONS:
            known = ", ".join(AttentionOptions.__annotations__)
            raise TypeError(f"attention has no option {min(unknown)!r}; it has {known}")
        if options.get("dropout") and options.get("seed") is None:
            raise InvalidError("dropout needs a seed: a new one for each call, and its backward's")
        self.call, self.options = call, options
        self.layout = _settle_layout(options)
        self.q, self.k, self.v = map(self.take_rows, "qkv", qkv)
        given: dict[str, Any] = dict(options)
        self.extras = {
            name: call.take(name, value, _SMALL_INPUTS[name])
            for name, value in given.items()
            if name in _SMALL_INPUTS and value is not None
        }
        self.mask = call.take_mask(options.get("mask"))
        q_shape = self.q.shape
        self.out_shape = (*q_shape[:-1], self.v.shape[-1])
        self.lse_shape = (q_shape[1], q_shape[0]) if self.layout == "thd" else q_shape[:3]
        self.stats_shape = (*self.lse_shape, _abi.AK_STATS_SIZE)

    def reorder(self, tensor: Tensor) -> Tensor:
        """From the caller's layout to the library's, or back."""
        return tensor.transpose(0, 2, 1, 3) if self.layout == "bshd" else tensor

    def take_rows(self, name: str, value: Input) -> Tensor:
        tensor = self.call.take(name, value)
        require_rank(name, tensor, _AXES[self.layout])
        return self.reorder(tensor)

    def output(
        self, shape: tuple[int, ...], kind: ElementType, given: Tensor | None = None
    ) -> Tensor:
        """An output that is dense in the caller's layout."""
        if self.layout == "bshd":
            shape = (shape[0], shape[2], shape[1], shape[3])
        return self.reorder(self.call.output(shape, kind, given))

    def _plan_packed_lengths(self) -> _Lengths:
        q_starts, k_starts = self.options.get("cu_seqlens_q"), self.options.get("cu_seqlens_k")
        q_len = find_longest("cu_seqlens_q", q_starts, self.q.shape[0])
        kv_len = q_len
        if k_starts is not None:
            kv_len = find_longest("cu_seqlens_k", k_starts, self.k.shape[0])
        return 0, round_length(q_len, _LEAST_PACKED_QUERIES), round_length(kv_len), 0

    def _check_seen_pages(self, capacity: int, left: int | None, right: int | None) -> None:
        """Pages outside the window may hold anything, and so may those that a mask could hide."""
        options, q_len = self.options, self.q.shape[2]
        given = (options.get("kv_lens"), options.get("kv_len"), capacity)
        lengths = on_host(next(length for length in given if length is not None))
        if lengths is None or self.mask is not None:
            return
        end = lengths.astype("int64")
        offset = options.get("offset")
        position = end - q_len if offset is None else end * 0 + offset
        right = 0 if options.get("causal") else right
        if right is not None and right >= 0:
            end = end.clip(max=position + q_len + right)
        first = position - left if left is not None and left >= 0 else end * 0
        check_pages(options.get("page_table"), self.k, first, end)

    def _plan_padded_lengths(self, left: int | None, right: int | None) -> _Lengths:
        max_q_len, capacity, page_size = round_length(self.q.shape[2]), self.k.shape[2], 0
        if (table := self.extras.get("page_table")) is not None:
            require_rank("page_table", table, "B, n")
            page_size, capacity = capacity, capacity * table.shape[1]
            self._check_seen_pages(capacity, left, right)
        if "kv_lens" in self.extras:
            check_at_most("kv_lens", on_host(self.options["kv_lens"]), capacity)
        # With a least length it builds only the tiles that it needs.
        return max_q_len // 2, max_q_len, round_length(capacity), page_size

    def desc(self) -> _abi.ak_attention_desc:
        q, k, v, options = self.q, self.k, self.v, self.options
        window = options.get("window")
        if window is not None and not (hasattr(window, "__len__") and len(window) == 2):
            raise TypeError(f"window is {window!r}; it must be (left, right), with -1 for all")
        left, right = (None, None) if window is None else window
        # To the library a zero means the default, which is Q's.
        if not (k.shape[1] and v.shape[-1]):
            raise InvalidError(f"k is {k.shape} and v {v.shape}; heads cannot be empty")
        is_packed = self.layout == "thd"
        desc = _abi.ak_attention_desc.from_buffer_copy(
            _describe_sizes(
                (q._type.code, k._type.code, v._type.code, self.mask and self.mask._type.code),
                (q.shape[1], k.shape[1], q.shape[-1], v.shape[-1]),
                self._plan_packed_lengths()
                if is_packed
                else self._plan_padded_lengths(left, right),
            )
        )
        numbers: dict[str, Any] = {"window_left": left, "window_right": right}
        for name, value in options.items():
            if value is not None and name in _PRESENCE_FLAGS:
                desc.flags |= _PRESENCE_FLAGS[name]
            if name in _SWITCHES and value:
                desc.flags |= _SWITCHES[name]
            if name in _NUMBERS:
                numbers[name] = value
        desc.update(numbers)
        return desc

    def args(self, **outputs: Tensor) -> _abi.ak_attention_args:
        offset, kv_len = self.options.get("offset"), self.options.get("kv_len")
        return _abi.ak_attention_args(
            flags=(offset is not None) * _abi.AK_ATTENTION_OFFSET_SET
            | (kv_len is not None) * _abi.AK_ATTENTION_KV_LEN_SET,
            offset=offset,
            kv_len=kv_len,
            seed=self.options.get("seed"),
            **describe(q=self.q, k=self.k, v=self.v, mask=self.mask, **self.extras, **outputs),
        )

    def run_forward(self, given: Tensor | None = None, **row_outputs: Tensor) -> Tensor:
        desc = self.desc()
        desc.max_kv_len = max(desc.max_kv_len, _LEAST_PLANNED_KEYS)
        out = self.output(self.out_shape, self.q._type, given)
        self.call.run("attention", desc, self.args(out=out, **row_outputs))
        return out

    def run_backward(self, dout: Tensor, out: Tensor, stats: Tensor) -> dict[str, Tensor]:
        desc = self.desc()
        shape = self.q.shape
        desc.max_query_count = round_length(shape[0] * (1 if self.layout == "thd" else shape[2]))
        sources = {"dq": self.q, "dk": self.k, "dv": self.v}
        gradients = {name: self.output(of.shape, of._type) for name, of in sources.items()}
        if "sinks" in self.extras:
            gradients["dsinks"] = self.call.output(self.extras["sinks"].shape, F32)
        if self.options.get("mask_gradient") and self.mask is not None:
            gradients["dmask"] = self.call.output(self.mask.shape, F32)
        args = _abi.ak_attention_backward_args(
            forward=ctypes.pointer(self.args(out=out, stats=stats)),
            **describe(dout=dout, **gradients),
        )
        self.call.run("attention_backward", desc, args)
        return gradients


def _start(first: Data, options: AttentionOptions, *others: object) -> Call[Data]:
    return Call(options.get("device"), options.get("variant"), first, *others, *options.values())


def attention(
    q: Data, k: Input, v: Input, *, out: Tensor | None = None, **options: "Unpack[AttentionOptions]"
) -> Data:
    """softmax(scale * q k^T + mask) v, for q (B, H, Sq, Dk), k (B, Hkv, Sk, Dk) and v likewise.

    AttentionOptions lists the options. With `causal`, the last query is aligned with the last key;
    `offset=0` gives PyTorch's `is_causal`. A row that sees no key is 0.
    """
    call = _start(q, options, k, v, out)
    problem = _Problem(call, (q, k, v), options)
    return call.give(problem.reorder(problem.run_forward(out)))


def attention_forward(
    q: Data, k: Input, v: Input, **options: "Unpack[AttentionOptions]"
) -> AttentionResult[Data]:
    """`attention`, with each row's log-sum-exp and what `attention_backward` needs."""
    call = _start(q, options, k, v)
    problem = _Problem(call, (q, k, v), options)
    lse, stats = call.output(problem.lse_shape, F32), call.output(problem.stats_shape, F32)
    out = problem.reorder(problem.run_forward(lse=lse, stats=stats))
    return AttentionResult(call.give(out), call.give(lse), call.give(stats))


def attention_backward(
    dout: Data,
    q: Input,
    k: Input,
    v: Input,
    *,
    out: Input | None = None,
    stats: Input | None = None,
    **options: "Unpack[AttentionOptions]",
) -> AttentionGradients[Data]:
    """The gradients, given the output's.

    `out` and `stats` are what `attention_forward` gave for the same inputs and options. Without
    them the forward pass runs first.
    """
    if (out is None) != (stats is None):
        raise InvalidError("out and stats go together: give both or neither")
    call = _start(dout, options, q, k, v, out, stats)
    problem = _Problem(call, (q, k, v), options)
    if out is None or stats is None:
        stats = call.output(problem.stats_shape, F32)
        out = problem.run_forward(stats=stats)
    else:
        out, stats = problem.take_rows("out", out), call.take("stats", stats)
        require_shape("stats", stats, problem.stats_shape)
    found = problem.run_backward(problem.take_rows("dout", dout), out, stats)
    dq, dk, dv = (call.give(problem.reorder(found[name])) for name in ("dq", "dk", "dv"))
    dsinks, dmask = (call.give_optional(found.get(name)) for name in ("dsinks", "dmask"))
    return AttentionGradients(dq, dk, dv, dsinks, dmask)
