"""Lowers the kernels of `large_kernels` to IR without Numba, which takes minutes over large ones.

The entry is `i32 f(ptr out, ptr x, i64 n)`.
"""

import ast

from llvmlite import ir

DOUBLE, WORD, POINTER = ir.DoubleType(), ir.IntType(64), ir.PointerType()


class _Function:
    def __init__(self, module, definition):
        names = [argument.arg for argument in definition.args.args[1:]]
        kind = ir.FunctionType(DOUBLE, [POINTER, WORD, *[DOUBLE] * len(names)])
        function = ir.Function(module, kind, definition.name)
        self.module, self.builder = module, ir.IRBuilder(function.append_basic_block())
        self.x, self.n, *scalars = function.args
        self.counters = {}
        stored = [node.id for node in ast.walk(definition) if isinstance(node, ast.Name)]
        self.slots = {name: self.builder.alloca(DOUBLE) for name in dict.fromkeys(names + stored)}
        for name, value in zip(names, scalars, strict=True):
            self.builder.store(value, self.slots[name])
        self.run(definition.body)

    def run(self, statements):
        builder = self.builder
        for statement in statements:
            match statement:
                case ast.Assign([target], value):
                    builder.store(self.value(value), self.place(target))
                case ast.Return(value):
                    builder.ret(self.value(value))
                case ast.If(ast.Compare(left, [operator], [right]), body, otherwise):
                    sign = "<" if isinstance(operator, ast.Lt) else ">"
                    test = builder.fcmp_ordered(sign, self.value(left), self.value(right))
                    with builder.if_else(test) as arms:
                        for arm, block in zip(arms, (body, otherwise), strict=True):
                            with arm:
                                self.run(block)
                case ast.For(ast.Name(name), ast.Call(_, [count]), body):
                    self.loop(name, self.integer(count), body)

    def loop(self, name, count, body):
        builder, before = self.builder, self.builder.block
        head, inside, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        i = self.counters[name] = builder.phi(WORD)
        builder.cbranch(builder.icmp_signed("<", i, count), inside, after)
        builder.position_at_end(inside)
        self.run(body)
        i.add_incoming(WORD(0), before)
        i.add_incoming(builder.add(i, WORD(1), flags=["nsw"]), builder.block)
        builder.branch(head)
        builder.position_at_end(after)

    def place(self, node):
        if isinstance(node, ast.Name):
            return self.slots[node.id]
        return self.builder.gep(self.x, [self.integer(node.slice)], source_etype=DOUBLE)

    def integer(self, node):
        match node:
            case ast.Constant(number):
                return WORD(number)
            case ast.Name(name):
                return self.counters[name]
            case ast.BinOp(left, operator, right):
                apply = self.builder.add if isinstance(operator, ast.Add) else self.builder.sdiv
                return apply(self.integer(left), self.integer(right))
        return self.n  # `len(x)`

    def value(self, node):
        builder = self.builder
        match node:
            case ast.Constant() | ast.UnaryOp():
                return DOUBLE(ast.literal_eval(node))
            case ast.BinOp(left, operator, right):
                apply = {ast.Add: builder.fadd, ast.Sub: builder.fsub, ast.Mult: builder.fmul}
                return apply[type(operator)](self.value(left), self.value(right))
            case ast.Call(ast.Name("sin" | "cos" as name), [argument]):
                intrinsic = self.module.declare_intrinsic(
                    f"llvm.{name}", [DOUBLE], ir.FunctionType(DOUBLE, [DOUBLE])
                )
                return builder.call(intrinsic, [self.value(argument)])
            case ast.Call(ast.Name(name), [_, *arguments]):
                scalars = map(self.value, arguments)
                return builder.call(self.module.globals[name], [self.x, self.n, *scalars])
        return builder.load(self.place(node), typ=DOUBLE)


def lowered(source):
    module = ir.Module(context=ir.Context())  # the shared one holds the types of other tests
    for definition in ast.parse(source).body:
        _Function(module, definition)
    entry = ir.Function(module, ir.FunctionType(ir.IntType(32), [POINTER, POINTER, WORD]), "f")
    for argument, name in zip(entry.args, ("out", "x", "n"), strict=True):
        argument.name = name
    builder = ir.IRBuilder(entry.append_basic_block())
    builder.store(builder.call(module.globals["kernel"], entry.args[1:]), entry.args[0])
    builder.ret(ir.IntType(32)(0))
    return str(module)
