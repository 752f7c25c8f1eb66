"""Reads a compiled GPU program: kernels, memory traffic and copies from its HLO text, and atomics from its PTX.

Both are XLA's debug formats, which may change between releases.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

NO_KERNEL_OPCODES = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "add-dependency")
COLLECTIVE_OPCODES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute")
PARTIAL_READ_OPCODES = ("gather", "slice", "dynamic-slice")
UPDATE_OPERAND_INDICES = {"scatter": 2, "dynamic-update-slice": 1}  # of the opcodes that write in place


class ArrayShape(NamedTuple):
    dtype: str
    dimensions: tuple[int, ...]

    @property
    def element_count(self) -> int:
        return math.prod(self.dimensions)

    @property
    def byte_count(self) -> int:
        bit_count = re.search(r"\d+", self.dtype)  # `pred` has none, and takes one byte
        return self.element_count * (int(bit_count[0]) if bit_count else 8) // 8

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.dimensions))}]"


class Instruction(NamedTuple):
    """An instruction of the optimized HLO. `attributes` is the text after its operands."""

    name: str
    outputs: list[ArrayShape]
    opcode: str
    operands: list["Instruction"]
    attributes: str

    @property
    def byte_count(self) -> int:
        return sum(output.byte_count for output in self.outputs)

    def find_attribute(self, pattern: str) -> str:
        """Returns the first group of `pattern` in the attributes, or an empty string."""
        return match[1] if (match := re.search(pattern, self.attributes)) else ""


class GpuProgram:
    """The program of one device.

    Attributes:
      launches: Each instruction that launches a kernel, with its launch count per call of the program. A loop whose
        trip count is unknown counts once, and so does every branch of a conditional.
      atomics: The atomic PTX instructions of each kernel that has any, by kernel name.
    """

    def __init__(self, hlo_text: str, ptx_text: str) -> None:
        self._computations, entry_name = _parse_computations(hlo_text)
        self.launches = list(self._iterate_launches(entry_name, 1))
        kernel_bodies = re.findall(r"\.entry (\w+)(.*?)(?=\.entry |\Z)", ptx_text, re.DOTALL)
        if not (self.launches and kernel_bodies):
            raise ValueError(f"found {len(self.launches)} kernels in hlo_text and {len(kernel_bodies)} in ptx_text")
        atomics = {name: sorted(set(re.findall(r"\s((?:atom|red)\.[\w.:]+)", body))) for name, body in kernel_bodies}
        self.atomics = {name: opcodes for name, opcodes in sorted(atomics.items()) if opcodes}

    def find_compare_and_swaps(self) -> dict[str, list[ArrayShape]]:
        """Returns the outputs of each kernel with a compare-and-swap loop, which retries whenever indices collide."""
        outputs = {re.sub(r"\W", "_", kernel.name): kernel.outputs for kernel, _ in self.launches}
        return {name: outputs[name] for name, opcodes in self.atomics.items() if any(".cas" in op for op in opcodes)}

    def count_copies(self) -> Counter[ArrayShape]:
        """Returns how often a call copies an array of each shape, in a kernel of its own or within a fusion.

        A fused copy of a value that the fusion computes, such as a broadcast, reads no memory and is not counted.
        """
        copies: Counter[ArrayShape] = Counter()
        for kernel, launch_count in self.launches:
            for instruction in self._get_fused_instructions(kernel):
                is_copy = instruction.opcode in ("copy", "copy-start")
                if is_copy and (instruction is kernel or _is_parameter(instruction.operands[0])):
                    copies[instruction.outputs[0]] += launch_count
        return copies

    def summarize_steps(self, step_count: int) -> dict[str, Any]:
        """Returns the kernels, memory traffic, matrix products and collectives per step of a call's `step_count`."""
        kernels, products, collectives = Counter(), Counter(), Counter()
        byte_count = flop_count = 0.0
        for kernel, launch_count in self.launches:
            launches_per_step = launch_count / step_count
            byte_count += launches_per_step * self._count_traffic_bytes(kernel)
            if kernel.opcode.startswith(COLLECTIVE_OPCODES):
                kernels["collective"] += launches_per_step
                collectives[kernel.opcode.removesuffix("-start")] += launches_per_step
            else:
                kernels["cublas" if "__cublas" in kernel.attributes else kernel.opcode] += launches_per_step
            for instruction in self._get_fused_instructions(kernel):
                if contraction_size := _get_contraction_size(instruction):
                    products[f"{instruction.outputs[0]} over {contraction_size}"] += launches_per_step
                    flop_count += 2 * instruction.outputs[0].element_count * contraction_size * launches_per_step
        return {
            "kernels_per_step": round(kernels.total(), 1),
            "kernels_by_kind": dict(kernels),
            "gb_per_step": round(byte_count / 1e9, 4),
            "product_gflop_per_step": round(flop_count / 1e9, 2),
            "products_per_step": dict(products),
            "collectives_per_step": dict(collectives),
        }

    def _iterate_launches(self, computation_name: str, call_count: int) -> Iterator[tuple[Instruction, int]]:
        for instruction in self._computations[computation_name]:
            if instruction.opcode == "while":
                trip_count = int(instruction.find_attribute(r'"known_trip_count":\{"n":"(\d+)"') or 1)
                yield from self._iterate_launches(
                    instruction.find_attribute(r"body=%([\w.-]+)"), call_count * trip_count
                )
            elif instruction.opcode in ("call", "async-start", "conditional"):
                for callee_name in re.findall(r"%([\w.-]+)", instruction.attributes):
                    if callee_name in self._computations:
                        yield from self._iterate_launches(callee_name, call_count)
            elif instruction.opcode not in NO_KERNEL_OPCODES and not instruction.opcode.endswith("-done"):
                yield instruction, call_count

    def _get_fused_instructions(self, kernel: Instruction) -> list[Instruction]:
        return self._computations[kernel.find_attribute(r"calls=%([\w.-]+)")] if kernel.opcode == "fusion" else [kernel]

    def _count_traffic_bytes(self, kernel: Instruction) -> int:
        """Returns the bytes read and written, assuming no cache. Gathers and scatters count only what they access."""
        if kernel.opcode != "fusion":
            return kernel.byte_count + sum(operand.byte_count for operand in kernel.operands)
        instructions = self._get_fused_instructions(kernel)

        def count_read_bytes(source: Instruction) -> int:
            read_bytes = 0
            for user in instructions:
                for index in (index for index, operand in enumerate(user.operands) if operand is source):
                    if user.opcode == "bitcast":
                        read_bytes += count_read_bytes(user)
                    elif index == 0 and user.opcode in PARTIAL_READ_OPCODES:
                        read_bytes += user.byte_count
                    elif index > 0 or user.opcode not in UPDATE_OPERAND_INDICES:
                        read_bytes += source.byte_count
            return min(read_bytes, source.byte_count)

        traffic_bytes = kernel.byte_count
        for instruction in instructions:
            if instruction.opcode == "parameter":
                traffic_bytes += count_read_bytes(instruction)
            elif instruction.opcode in UPDATE_OPERAND_INDICES:
                update = instruction.operands[UPDATE_OPERAND_INDICES[instruction.opcode]]
                traffic_bytes -= max(instruction.byte_count - update.byte_count, 0)
        return traffic_bytes


def _parse_computations(hlo_text: str) -> tuple[dict[str, list[Instruction]], str]:
    """Returns the instructions of each computation by its name, and the name of the entry computation."""
    computations: dict[str, list[Instruction]] = {}
    instructions_by_name: dict[str, Instruction] = {}
    entry_name = ""
    for line in hlo_text.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            instructions = computations[header[2]] = []
            entry_name = header[2] if header[1] else entry_name
        elif match := re.match(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)", line):
            name, shape_text, opcode, operand_text, attributes = match.groups()
            outputs = [
                ArrayShape(dtype, tuple(map(int, re.findall(r"\d+", dimensions))))
                for dtype, dimensions in re.findall(r"(\w+)\[([\d,]*)\]", shape_text)
            ]
            if "__cublas" in attributes:
                del outputs[1:]  # the workspace
            if opcode == "fusion-start":  # the shape of an asynchronous fusion also lists its operands
                opcode, outputs = "fusion", computations[re.findall(r"calls=%([\w.-]+)", attributes)[0]][-1].outputs
            operands = [instructions_by_name[operand] for operand in re.findall(r"%([\w.-]+)", operand_text)]
            instructions_by_name[name] = Instruction(name, outputs, opcode, operands, attributes)
            instructions.append(instructions_by_name[name])
    return computations, entry_name


def _is_parameter(instruction: Instruction) -> bool:
    """Returns whether `instruction` is a parameter or a view of one."""
    return (
        _is_parameter(instruction.operands[0]) if instruction.opcode == "bitcast" else instruction.opcode == "parameter"
    )


def _get_contraction_size(instruction: Instruction) -> int:
    """Returns the number of terms in each sum of a matrix product, and 0 for any other instruction."""
    axes = re.findall(r"\d+", instruction.find_attribute(r'lhs_contracting_dim\w*(?:=\{|":\[)([\d,"]+)'))
    return math.prod(instruction.operands[0].outputs[0].dimensions[int(axis)] for axis in axes) if axes else 0
