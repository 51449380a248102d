"""The native back end: a program becomes fused loops, and LLVM makes machine code of those.

The passes, in order
    lower       rewrites the program in the few operations that loops can do (`forms`)
    plan        gives each value a buffer (`memory`), and turns each step into a statement
    fuse        gathers the statements into `loops`
    schedule    fits each loop to the `machine`: vectors, tiles, and parts for the cores
    emit        writes each kernel in LLVM's language (`ir`), with `ufuncs` and `elementary`
Running the result
    table       compiles the new kernels, and lists their calls
    runtime     goes through that list, on several cores
    engine      hands the tensors' arrays over
`listing` shows the result as Python, and `generator` is the kernel that draws random numbers.
"""
