import inspect
import linecache


def line_marked(marker):
    """The number of the next line, from the start of the calling test, that ends with this comment."""
    code = inspect.currentframe().f_back.f_code
    lines = linecache.getlines(code.co_filename)
    return next(at + 1 for at in range(code.co_firstlineno - 1, len(lines)) if lines[at].endswith(f"# {marker}\n"))
