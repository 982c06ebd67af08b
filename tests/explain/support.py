import inspect
import linecache


def line_marked(marker):
    """The number of the first line in the calling test, or else in its file, that ends with this comment."""
    code = inspect.currentframe().f_back.f_code
    lines = linecache.getlines(code.co_filename)
    order = [*range(code.co_firstlineno - 1, len(lines)), *range(code.co_firstlineno)]
    return next(at + 1 for at in order if lines[at].endswith(f"# {marker}\n"))
