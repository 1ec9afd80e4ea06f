"""Compile functions for this CPU, through the LLVM that Numba brings. Each is compiled once in a process."""

import functools
import hashlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba

from pronk.internals.numba import cpu_features, global_compiler_lock
from pronk.kernels.cache import Entries
from pronk.kernels.player import play

NAME = "@LOOP"  # This stands for a function's name in its text.


class Function(NamedTuple):
    text: str
    declarations: Collection[str]  # the lines that it needs beside it


class Compiler:
    """The JIT that turns LLVM text into machine code, and caches that code on disk."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._cpu = numba.config.CPU_NAME or llvm.get_host_cpu_name()
        self._features = cpu_features()
        self._machine = self._target_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._target_machine())
        self._addresses: dict[str, int] = {}
        folder = play.stats.cache_path  # type: ignore[attr-defined]
        self._stored = Entries(folder, "loops") if folder else None

    def _target_machine(self) -> Any:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(self._cpu, self._features, opt=2, codemodel="jitdefault", jit=True)

    def addresses(self, functions: Sequence[Function]) -> list[int]:
        texts = [function.text for function in functions]
        names = {text: f"loop_{hashlib.sha256(text.encode()).hexdigest()[:24]}" for text in texts}
        if new := {text: name for text, name in names.items() if text not in self._addresses}:
            declarations = sorted({line for function in functions for line in function.declarations})
            source = "\n".join([*declarations, *(text.replace(NAME, f"@{name}") for text, name in new.items())])
            with global_compiler_lock:
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(self._object_code(source)))
                self._engine.finalize_object()
                self._addresses |= {text: self._engine.get_function_address(name) for text, name in new.items()}
        return [self._addresses[text] for text in texts]

    def _object_code(self, source: str) -> bytes:
        key = (llvm.llvm_version_info, self._machine.triple, self._cpu, self._features, source)
        if self._stored and (code := self._stored.load(key)):
            return code
        module = llvm.parse_assembly(source)
        module.triple = self._machine.triple
        module.data_layout = str(self._machine.target_data)
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = True
        options.slp_vectorization = False
        builder = llvm.create_pass_builder(self._machine, options)
        builder.getModulePassManager().run(module, builder)
        code = self._machine.emit_object(module)
        if self._stored:
            self._stored.save(key, code)
        return code


compiler = functools.cache(Compiler)
