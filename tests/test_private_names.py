"""The private names of other libraries that we rely on still exist."""

import ast
import re
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "jupyter_gpujobs"
SAMPLES = """
import atexit, collections, enum, fnmatch, inspect, logging, pkgutil, random, threading, weakref
import functools, importlib
import cloudpickle, jax, lightning, numpy, pandas, scipy.sparse, torch, transformers
import gymnasium, keras, matplotlib, tokenizers, triton
from sklearn.feature_extraction.text import CountVectorizer
from jupyter_gpujobs.shipping import libraries
from jupyter_gpujobs.shipping.values import reducers

def double(x: int): return 2 * x
compiled, scripted = torch.compile(double), torch.jit.script(double)
context = inspect.getclosurevars(compiled).nonlocals["self"]
kernel = triton.jit(double)
(layers := keras.Sequential()).compile(metrics=['mae'])
compiled_metrics = layers._compile_metrics
sparse = scipy.sparse.csr_matrix([[1]])
sparse.has_canonical_format
backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
arguments = transformers.TrainingArguments("out", use_cpu=True, report_to=[])
"""
# For each private name, an expression that fails, or is false, if the name has gone.
CHECKS = {
    "_GLOBAL_DEVICE_CONTEXT": "torch._GLOBAL_DEVICE_CONTEXT",
    "_IOBase": "isinstance(sys.__stdin__, sys.modules['_io']._IOBase)",
    "_LoggerConnector": "lightning.pytorch.trainer.trainer._LoggerConnector.log_metrics",
    "_backend_ctx_ctor": "context._backend_ctx_ctor",
    "_data": "os.environ._data",
    "_frozen_importlib": "sys.modules['_frozen_importlib'] is importlib._bootstrap",
    "_weakrefset": "weakref.WeakSet.__module__ == '_weakrefset'",
    "_do_bench": "'_do_bench' in vars(triton.autotune([], [])(kernel))",
    "_publish_status": "'parent' in inspect.signature(get_ipython().kernel._publish_status).parameters",
    "_recv_callback": "'_recv_callback' in vars(get_ipython().kernel.shell_stream)",
    "_discover_and_register_pjrt_plugins": "jax._src.xla_bridge._discover_and_register_pjrt_plugins",
    "_lazy_seed_tracker": "torch.manual_seed(3) and torch.cuda._lazy_seed_tracker.get_calls()[-1][0].__closure__[0].cell_contents == 3",  # noqa: E501
    "_get_default_device": "torch._C._get_default_device() == 'cpu'",
    "_C": "torch._C",
    "_dynamic": "hasattr(context, '_dynamic')",
    "_fmt": "logging.Formatter()._fmt",
    "_has_canonical_format": "sparse._has_canonical_format",
    "_has_sorted_indices": "sparse._has_sorted_indices",
    "_inst": "random.random.__self__ is random._inst",
    "_internal": "'_internal' in inspect.signature(torch.TypedStorage.__init__).parameters",
    "_mgr": "pandas.Series([1])._mgr.blocks[0].mgr_locs.as_array.size",
    "_pa_array": "vars(pandas.array(['a'], 'string[pyarrow]'))['_pa_array'].chunks",
    "_bit_generator": "numpy.random.mtrand._rand._bit_generator.state",
    "_abc": "type(collections.abc.Sized._abc_impl).__module__ == '_abc'",
    "_thread": "type(threading.Lock()).__module__ == '_thread'",
    "_iterator": "'_iterator' in vars(torch.utils.data.DataLoader([]))",
    "_logger_connector": "lightning.Trainer(logger=False)._logger_connector.log_metrics",
    "_modified_open": "open.__code__.co_name == '_modified_open'",
    "_rand": "numpy.random.seed.__module__ and numpy.random.mtrand._rand",
    "_registry": "isinstance(weakref.finalize._registry, dict) and jax._src.tree_util._registry[list]",
    "_repr": "hasattr(kernel, '_repr')",
    "_run_exitfuncs": "atexit._run_exitfuncs",
    "_setup_devices": "any(name.endswith('_setup_devices') for name in vars(arguments))",
    "_shutdown": "threading._shutdown",
    "_split": "importlib.import_module('sklearn.model_selection._split').check_random_state",
    "_state": "torch.jit._state",
    "_stop_words_id": "CountVectorizer().fit(['a word'])._stop_words_id",
    "_torchdynamo_inline": "scripted._torchdynamo_inline is double",
    "_torchdynamo_orig_callable": "compiled._torchdynamo_orig_callable is double",
    "_dynamo": "compiled.__globals__['__name__'] == 'torch._dynamo.eval_frame'",
    "_try_get_jit_cached_function": "torch.jit._state._try_get_jit_cached_function(double)",
    "_untyped_storage": "torch.ones(1).storage()._untyped_storage",
    "_version": "torch.ones(1).add_(1)._version == 1",
    "_value2member_map_": "'_value2member_map_' in vars(enum.Enum('Kind', 'A'))",
    "_backward_hooks": "torch.ones(1)._backward_hooks is None",
    "_post_accumulate_grad_hooks": "torch.ones(1)._post_accumulate_grad_hooks is None",
    "_default_context": "importlib.import_module('multiprocessing').context._default_context._default_context",  # noqa: E501
    "_CAN_RECORD_REGISTRY": "transformers.modeling_utils._CAN_RECORD_REGISTRY is not None",
    "_can_record_outputs": "transformers.BertModel._can_record_outputs",
    "_trainable_variables": "keras.optimizers.SGD()._trainable_variables == []",
    "_exclude_from_weight_decay": "'_exclude_from_weight_decay' in keras.Optimizer.exclude_from_weight_decay.__code__.co_names",  # noqa: E501
    "_compile_metrics": "compiled_metrics",
    "_user_metrics": "compiled_metrics._user_metrics == ['mae']",
    "_user_weighted_metrics": "compiled_metrics._user_weighted_metrics is None",
    "_exif": "importlib.import_module('PIL.Image').new('L', (1, 1))._exif is None",
    "_flatten_layers": "keras.Sequential()._flatten_layers()",
    "_in_target_context_manager": "'_in_target_context_manager' in vars(tokenizer)",
    "_new_dtypes": "torch.uint16 in torch.storage._new_dtypes()",
    "_rebuild_from_type_v2": "torch._tensor._rebuild_from_type_v2",
    "_rebuild_tensor_v3": "torch._utils._rebuild_tensor_v3",
    "_rebuild_wrapper_subclass": "torch._utils._rebuild_wrapper_subclass",
    "_style": "type(logging.Formatter()._style) is logging.PercentStyle",
    "_tokenizer": "vars(tokenizer)['_tokenizer'].to_str()",
    "_lru_cache_wrapper": "type(functools.cache(double)).__name__ == '_lru_cache_wrapper'",
    "_file_openers": "None in numpy.lib._datasource._file_openers._file_openers",
    "_urandom": "random._urandom is os.urandom",
    "_builtin_open": "importlib.import_module('bz2')._builtin_open and importlib.import_module('tarfile').bltn_open",  # noqa: E501
    "_abc_": "any(name.startswith('_abc_') for name in vars(collections.abc.Sized))",
}
# Documented despite their underscore, or our own text that only looks like a name.
NOT_PRIVATE = {
    *(
        "_exit",
        "_getframe",
        "_fields",
        "_exit_code",
        "_repr_",
        "_repr_png_",
        "_repr_mimebundle_",
        "_descriptors",
    ),
    *(
        "_Dataclass",
        "_Function",
        "_Relay",
        "_Scan",
        "_NUM_THREADS",
        "_attention",
        "_sdp",
        "_sdp_enabled",
    ),
    *("_PyOS_SigintEvent", "_base_executable"),  # of Python on Windows, where systems/ tests them
    *("_NormalAccessor", "_StringGlobber"),  # of Python 3.10 and 3.13 on, and used only if there
    *("_on_", "_check", "_pytest", "_replace", "_asdict", "_make"),
}
# The types that we match by name, where the name is a pattern: an object that must match it.
PATTERNS = {
    "jax*.Array": "jax.random.key(0)",
    "jax*.ArrayImpl": "jax.numpy.ones(1)",
    "jax*.PjitFunction": "jax.jit(double)",
    "pandas*.DatetimeArray": "pandas.date_range('2020', periods=1).array",
    "pandas*.TimedeltaArray": "pandas.timedelta_range('1d', periods=1).array",
    "scipy*.[cb]s[rc]_array": "scipy.sparse.csc_array([[1]])",
    "scipy*.[cb]s[rc]_matrix": "sparse",
    "sklearn.feature_extraction.text.*Vectorizer": "CountVectorizer()",
    "transformers*.*Tokenizer*": "tokenizer",
    "torch._ops.OpOverload*": "torch.ops.aten.add",
    "torch.backends*": "torch.backends.cuda.matmul",
    "torch.nn.utils.parametrize.Parametrized*": (
        "torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(1, 1))"
    ),
}
PUBLIC_AND_ABSENT = {"cupy.ndarray", "annotationlib.ForwardRef"}  # need a GPU, and Python 3.14


def private_names():
    """The names with one leading underscore that the source uses and does not define."""
    used, own = set(), set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Attribute(value=ast.Name(id="self")):
                    own.add(node.attr)
                case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                    used.add(name)
                case ast.Constant(value=str(name)):
                    used.add(name)
    own -= set(CHECKS)
    return {name for name in used - own if re.fullmatch(r"_(?!gpujobs)[A-Za-z]\w*", name)}


def test_every_private_name_has_a_check():
    assert private_names() - NOT_PRIVATE - set(CHECKS) == set()


@pytest.mark.heavy
def test_every_private_name_and_every_type_that_we_name_resolves(workspace):
    triton = Path(sys.prefix) / "triton"  # `make test-all` puts it there
    kernel = workspace.kernel(
        PYTHONPATH=f"{triton}:{workspace.env['PYTHONPATH']}", KERAS_BACKEND="jax"
    )
    kernel.run(SAMPLES)
    assert [name for name, check in CHECKS.items() if not kernel.value(f"bool({check})")] == []
    kernel.run("""
        tables = [reducers._SHELL, reducers._STANDARD, reducers.GENERATORS]
        for each in libraries.ALL.values():
            tables += [each.reducers, each.outgoing, each.returning, each.comparable]
    """)
    names = set(kernel.value("[name for table in tables for name in table]")) - PUBLIC_AND_ABSENT
    assert names > set(PATTERNS)
    for name in sorted(names):
        cls = f"type({PATTERNS[name]})" if "*" in name else f"pkgutil.resolve_name({name!r})"
        bases = kernel.value(f"[f'{{c.__module__}}.{{c.__name__}}' for c in {cls}.__mro__]")
        assert kernel.value(f"fnmatch.filter({bases}, {name!r})"), f"{name} is now {bases[0]}"
    kernel.run("""
        import matplotlib.pyplot, torch._library
        from jupyter_gpujobs.worker.reuse import modules
        places = [p for k in ("jax", "numpy", "pandas", "torch") for v in [libraries.ALL[k]]
                  for p in (*v.own, *v.compiled, *v.cosmetic)]
    """)
    for name in kernel.value("[*places, *modules._RESTORED_WHOLE]"):
        assert kernel.value(
            f"pkgutil.resolve_name({name.partition('[')[0].rstrip('.')!r}) is not None"
        )
    settings = kernel.value("list(libraries.ALL['torch'].read_settings(torch))")
    assert settings == kernel.value("list(libraries.torch._accessors(torch))")
    known = "libraries.ALL['jax']"
    assert kernel.value(f"{known}.compared_defaults.keys() < {known}.read_settings(jax).keys()")
