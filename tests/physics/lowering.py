"""Counts the sequential steps of a program as it is lowered for CUDA, where each is a kernel launch."""

import jax
from jaxlib.mlir import ir


def lowered_for_cuda(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))


def sequential_steps(lowered):
    """The trips of all loops, times those of the loops around them."""
    module = lowered.compiler_ir("stablehlo")
    functions = {ir.StringAttr(f.attributes["sym_name"]).value: f for f in module.body.operations}

    def inside(operation):
        return [each.operation for region in operation.regions for block in region for each in block]

    def steps(operation):
        if operation.name == "func.call":
            return steps(functions[ir.FlatSymbolRefAttr(operation.attributes["callee"]).value].operation)
        within = sum(map(steps, inside(operation)))
        if operation.name != "stablehlo.while":
            return within
        # The loop of a scan compares its counter with one constant.
        (limit,) = (
            each for each in operation.regions[0].blocks[0] if each.operation.name == "stablehlo.constant"
        )
        return int(ir.DenseIntElementsAttr(limit.attributes["value"])[0]) * max(within, 1)

    return steps(functions["main"].operation)
