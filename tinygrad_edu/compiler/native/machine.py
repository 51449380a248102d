"""The processor that code is made for, and LLVM, which turns that code into instructions."""

import functools
import os
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import llvmlite.binding as llvm


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # for vectors
    threads: int


@functools.cache
def host() -> Machine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    width = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    registers = 16 if triple.startswith("x86") and width < 64 else 32
    return Machine(
        triple, llvm.get_host_cpu_name(), features.flatten(), width, registers, _threads()
    )


MOST_THREADS = 8


def _threads() -> int:
    """One for each core that this process may use. Like BLAS, it obeys OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return max(
        1, min(cores or 1, int(wanted) if wanted.isdecimal() else MOST_THREADS, MOST_THREADS)
    )


@functools.cache
def _target(machine: Machine) -> Any:
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=1, jit=True)


def object_code(source: str, machine: Machine) -> bytes:
    """The loops are tiled and vectorised already, so only one of LLVM's optimisers has to run."""
    target, module = _target(machine), llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # moves variables from the stack into registers
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(1)))
    return bytes(target.emit_object(module))


@functools.cache
def _loader() -> Any:
    """It owns the machine code, which stays until the process ends."""
    host()
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)


def load(source: str, names: Iterable[str], machine: Machine) -> list[int]:
    """Compile `source`, and return the addresses of these functions in it. Hold `lock`."""
    loader = _loader()
    loader.add_object_file(llvm.ObjectFileRef.from_data(object_code(source, machine)))
    loader.finalize_object()
    return [*map(loader.get_function_address, names)]


lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler in mid-work
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )
