"""The library code that a user's step may use and still be compiled. A step that uses anything else learns on torch.

To be listed, a function must give the same answer for the same arguments and keep no state, or else do all its work
through tensor operations that the tracer sees.
"""

import builtins
import collections
import functools
import sys
import types
import typing
from typing import Any

import numpy as np
import torch

from pronk.internals.torch import is_composite, is_operator


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# All the functions and classes of these packages are understood.
PACKAGES = _words("""
    pronk math cmath operator _operator functools _functools itertools collections _collections dataclasses typing
    typing_extensions contextlib enum abc _abc copy numbers types bisect _bisect einops sitecustomize
""")
# So are those of these modules of torch, and of the modules below them.
TORCH_MODULES = _words("""
    torch.nn.modules torch.nn.parameter torch.nn.init torch.nn.utils.parametrize torch.nn.utils.parametrizations
    torch.nn.utils.convert_parameters torch.distributions torch.autograd.function torch.autograd.grad_mode
    torch.utils._contextlib torch.utils.hooks torch._jit_internal torch._VF torch._ops torch.amp.autocast_mode
    torch.optim torch._compile torch.nn.utils.clip_grad
""")
TORCH_WRAPPERS = ("torch.nn.functional", "torch.functional")  # their Python functions only call operators
TORCH_CLASSES = _words("Tensor Size Generator device dtype finfo iinfo")
# torch takes these operators apart before the tracer sees them, and their parts read no value behind its back.
# An operator that the tracer sees whole needs no entry.
COMPOSITES = _words("""
    absolute adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adjoint alpha_dropout
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh argsort argwhere atleast_1d atleast_2d atleast_3d avg_pool1d
    batch_norm bilinear broadcast_tensors broadcast_to can_cast cartesian_prod cdist chain_matmul chunk clip
    column_stack concat concatenate conj contiguous conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d corrcoef cosine_embedding_loss cosine_similarity cov cross cumulative_trapezoid det diag diagflat
    diff dim divide dropout dsplit dstack einsum empty expand_as feature_alpha_dropout feature_dropout fill_diagonal fix
    flatten fliplr flipud float_power frobenius_norm ger get_device gradient greater greater_equal group_norm gru_cell
    hinge_embedding_loss hsplit hstack inner instance_norm inverse is_complex is_contiguous is_floating_point is_signed
    isclose isfinite isreal kl_div kron l1_loss layer_norm less less_equal linalg_cholesky linalg_cond linalg_det
    linalg_diagonal linalg_eigh linalg_eigvalsh linalg_inv linalg_lu_factor linalg_matmul linalg_matrix_norm
    linalg_matrix_power linalg_matrix_rank linalg_multi_dot linalg_norm linalg_pinv linalg_slogdet linalg_solve
    linalg_solve_ex linalg_svd linalg_svdvals linalg_vander linalg_vecdot linear log_sigmoid log_softmax logdet
    lstm_cell lu_solve margin_ranking_loss matmul matrix_exp matrix_power max max_pool1d max_pool2d max_pool3d meshgrid
    min moveaxis movedim msort multiply nanmean nanquantile narrow negative nll_loss not_equal numel one_hot outer pad
    pairwise_distance pdist pinverse poisson_nll_loss positive prelu promote_types quantile rand randn ravel real relu6
    repeat_interleave requires_grad reshape reshape_as result_type rms_norm rnn_relu_cell rnn_tanh_cell row_stack
    scaled_dot_product_attention selu size slogdet softmax special_digamma special_erf special_erfc special_erfinv
    special_exp2 special_expit special_expm1 special_gammainc special_gammaincc special_gammaln special_i0 special_log1p
    special_log_softmax special_logit special_logsumexp special_multigammaln special_ndtr special_polygamma special_psi
    special_round special_sinc special_softmax special_xlogy split square std std_mean stride subtract sum_to_size svd
    swapaxes swapdims take_along_dim tensor_split tensordot tile to trapezoid trapz triplet_margin_loss true_divide
    type_as unflatten vander var var_mean view_as vsplit vstack where
""")
# These functions of torch and methods of a tensor are not operators. `wrapped` is the code of `**` and the like.
TORCH_FUNCTIONS = _words("""
    tensor as_tensor asarray from_numpy new new_tensor type bool byte char short int long half bfloat16 float double cpu
    cuda ndimension nelement element_size broadcast_shapes is_tensor is_grad_enabled is_inference_mode_enabled
    is_autocast_enabled get_default_dtype grad backward register_hook len iter hash reversed getitem setitem invert
    and or xor iand ior ixor rand ror rxor lshift rshift radd iadd rsub isub rmul imul rdiv idiv truediv rtruediv
    itruediv floordiv rfloordiv ifloordiv mod rmod imod rpow ipow rmatmul pos wrapped
""")
TENSOR_ATTRIBUTES = _words("""
    shape ndim dtype device layout itemsize nbytes data T mT H mH real requires_grad is_leaf grad_fn is_cpu is_cuda
    is_sparse is_nested grad
""")
NUMPY_FUNCTIONS = _words("""
    all allclose amax amin any append arange argmax argmin argsort around array array_equal asarray atleast_1d average
    broadcast_to clip concatenate copy count_nonzero cumprod cumsum diag diff digitize dot dtype einsum expand_dims eye
    finfo flip full full_like geomspace hstack identity iinfo interp isclose isscalar linspace logspace max mean median
    meshgrid min ndarray ndim nonzero norm ones ones_like outer percentile polyval prod quantile ravel repeat reshape
    roll round searchsorted shape size sort squeeze stack std sum take tile transpose tril triu unique var vstack where
    zeros zeros_like astype fill flatten item tolist
""")
BUILTINS = _words("""
    abs all any bool bytes callable classmethod complex delattr dict divmod enumerate filter float format frozenset
    getattr globals hasattr hash id int isinstance issubclass iter len list map max min next object ord chr pow property
    range repr reversed round set setattr slice sorted staticmethod str sum super tuple type vars zip Ellipsis
    NotImplemented __build_class__
""")
# The methods of these types read or change only what is watched.
VALUES: tuple[type, ...] = (
    int, float, complex, str, bytes, range, slice, tuple, list, dict, set, frozenset, collections.deque,
    type({}.keys()), type({}.items()), types.GeneratorType, types.MappingProxyType,
)  # fmt: skip
HEAP_TYPE = 1 << 9  # This and IMMUTABLE_TYPE are bits of a class's `__flags__`.
IMMUTABLE_TYPE = 1 << 8
READS_A_VALUE = _words("item tolist numpy __array__ __bool__ __int__ __float__ __index__ __repr__ __format__ data_ptr")


def package_of(module: str | None) -> str:
    """Name a module's package. A named tuple's constructor is in a module of its own, which counts as `collections`."""
    return "collections" if str(module).startswith("namedtuple_") else str(module or "builtins").partition(".")[0]


def is_own(module: str | None) -> bool:
    """Say whether a module is the user's, or of a library of theirs that pronk knows nothing of."""
    package = package_of(module)
    return package not in PACKAGES and package not in ("torch", "numpy") and package not in sys.stdlib_module_names


def understands_module(module: str) -> bool:
    """Say whether any of a module's members may be understood. Each one that a step names is then checked in turn."""
    package = package_of(module)
    is_listed = package in PACKAGES or package in ("torch", "numpy", "builtins")
    return is_own(module) or (is_listed and not module.startswith("numpy.random"))


@functools.cache
def understands_operation(name: str) -> bool:
    """Say whether a step may use the torch function or tensor method of that name."""
    if name in READS_A_VALUE or name.startswith("as_strided"):  # `as_strided` depends on the tape's layout.
        return False
    plain = name.strip("_")
    if plain in COMPOSITES or plain in TORCH_FUNCTIONS:
        return True
    operator = plain if name.startswith("__") else name
    return is_operator(operator) and not is_composite(operator)


def understands(module: str | None, name: str) -> bool:
    """Say whether a step may use a library's function or class, given its module and its name."""
    package = package_of(module)
    if package == "builtins":
        member = getattr(builtins, name, None)
        return name in BUILTINS or (isinstance(member, type) and issubclass(member, BaseException))
    if package == "numpy":
        return name in NUMPY_FUNCTIONS and understands_module(str(module))
    if package != "torch":
        return package in PACKAGES
    if name in TORCH_CLASSES or any(f"{module}.".startswith(f"{one}.") for one in TORCH_MODULES):
        return True
    if module in TORCH_WRAPPERS:
        return not is_operator(name) or understands_operation(name)
    has_operations = module in ("torch", "torch._tensor", "torch.autograd") or str(module).startswith("torch._C")
    return has_operations and understands_operation(name)


def understands_class(kind: type) -> bool:
    """Say whether a step may make instances of a class, and call their methods."""
    if issubclass(kind, (*VALUES, np.number, np.bool_, type(None), types.FunctionType, BaseException)):
        return True
    return not _is_written_in_c(kind) if is_own(kind.__module__) else understands(kind.__module__, kind.__name__)


def understands_builtin(function: Any) -> bool:
    """Say whether a step may use a function or a method that is written in C."""
    name = function.__name__
    owner = getattr(function, "__self__", None)
    if owner is None or isinstance(owner, types.ModuleType):
        module = getattr(function, "__module__", None)
        kind = getattr(function, "__objclass__", None)
        if kind is None:
            return understands(module or getattr(owner, "__name__", "torch"), name)
    else:
        kind = owner if isinstance(owner, type) else type(owner)
    if issubclass(kind, torch.Tensor) or kind in torch.Tensor.__bases__:
        return understands_operation(name)
    if issubclass(kind, np.ndarray | np.generic):
        return name in NUMPY_FUNCTIONS
    return issubclass(kind, (*VALUES, np.ufunc)) or hasattr(object, name)


def keeps_state_in_attributes(kind: type) -> bool:
    """Say whether an instance's attributes and items are all of its state, as they are if no base is written in C."""
    known = (*VALUES, object, typing.Generic, types.SimpleNamespace)
    return all(base in known for base in kind.__mro__ if _is_written_in_c(base))


def _is_written_in_c(kind: type) -> bool:
    if kind.__flags__ & IMMUTABLE_TYPE or not kind.__flags__ & HEAP_TYPE:
        return True
    has_slots_in_c = any(
        type(one) in (types.WrapperDescriptorType, types.MethodDescriptorType) and one.__objclass__ is kind
        for one in vars(kind).values()
    )
    return has_slots_in_c or type(vars(kind).get("__new__")) is types.BuiltinFunctionType
