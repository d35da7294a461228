"""The compiled engine, built once per instruction set and dtype.

The parts are included, not imported, so that the C compiler sees one unit and can inline across
them. Each part uses only those above it. `cdef inline` always inlines.
"""

include "vector.pxi"
include "tuning.pxi"
include "team.pxi"

include "transpose.pxi"
include "tile.pxi"
include "packing.pxi"
include "matmul.pxi"
include "dots.pxi"
include "skipping.pxi"
include "elementary.pxi"

include "stages.pxi"
include "inputs.pxi"
include "activations.pxi"
include "dropout.pxi"
include "dense.pxi"
include "sparse.pxi"
include "layer_norm.pxi"
include "batch_norm.pxi"
include "piecewise.pxi"
include "losses.pxi"
include "heads.pxi"
include "passes.pxi"

include "updates.pxi"
include "pieces.pxi"
include "predict.pxi"
include "plan.pxi"
include "rounds.pxi"
include "step.pxi"
include "peak.pxi"
include "pace.pxi"
include "model.pxi"
include "elementwise.pxi"
include "shuffle.pxi"
