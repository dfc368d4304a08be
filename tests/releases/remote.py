"""A member of any build, in a process of its own, that runs the code it is sent."""

import ast
import select
import textwrap

from rig import PATIENCE, Child

SERVE = """
import ast
for line in sys.stdin:
    try:
        *statements, last = ast.parse(ast.literal_eval(line)).body
        if not isinstance(last, ast.Expr):
            statements, last = [*statements, last], ast.parse("None").body[0]
        exec(compile(ast.Module(statements, []), "sent", "exec"))
        print(repr((eval(compile(ast.Expression(last.value), "sent", "eval")), None)))
    except Exception as error:
        print(repr((None, f"{type(error).__name__}: {error}")))
"""


class RemoteError(Exception):
    """Its text is the class and the text of the member's exception."""


class Remote(Child):
    """In its code `space` is a member with that label. Without a label it does not attach."""

    def __init__(self, build, label=None, space=None):
        super().__init__(SERVE, attach=None, env=build.environment)
        self.label = label
        assert self("shmsync.__file__") == str(build.root / "python/shmsync/__init__.py")
        if label:
            self(f"space = shmsync.attach({space!r}, label={label!r}, connect_timeout={PATIENCE})")

    def send(self, code):
        print(repr(textwrap.dedent(code)), file=self.process.stdin, flush=True)

    def has_answered(self):
        return bool(select.select([self.process.stdout], [], [], 0)[0])

    def receive(self):
        """Returns the value of the code's last line, which must be a literal."""
        value, error = ast.literal_eval(self.line())
        if error:
            raise RemoteError(error)
        return value

    def __call__(self, code):
        self.send(code)
        return self.receive()
