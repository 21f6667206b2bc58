"""The example backend as 0.1.0 had it, which stands for those that others have written."""

import numpy as np

from arrayproto.plugins import Target

KNOWN = "load", "scalar", "cast", "where", "reduce"


class Plain(Target):
    """The device ``"plain"``. A real one would also override `allocate`, `read` and `write`."""

    def compile(self, kernel):
        """Return the function that runs a kernel."""
        for value in kernel.values:
            if not (isinstance(value.op, np.ufunc) or value.op in KNOWN):
                raise NotImplementedError(f"it has no {value.op}")
        axes = tuple(np.flatnonzero(kernel.reduced))

        def run(extents, views, scalars):
            arrays = [np.ndarray(v.shape, v.dtype, v.memory, v.offset, v.strides) for v in views]
            results = []
            for value in kernel.values:
                args = [results[position] for position in value.args]
                match value.op:
                    case "load" | "scalar":
                        result = (arrays if value.op == "load" else scalars)[value.param]
                    case "cast":
                        result = args[0].astype(value.dtype)
                    case "where":
                        result = np.where(*args)
                    case "reduce":
                        terms = np.broadcast_to(args[0], extents)
                        result = value.param.reduce(terms, axes, value.dtype, keepdims=True)
                    case ufunc:
                        result = ufunc(*args)[value.param] if ufunc.nout > 1 else ufunc(*args)
                results.append(result)
            for position, view in kernel.stores:
                corner = tuple(map(slice, arrays[view].shape))
                arrays[view][...] = np.broadcast_to(results[position], extents)[corner]

        return run
