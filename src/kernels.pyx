"""The compiled engine, built once per instruction set and dtype. docs/architecture.md is the map.

The parts are included, so that the C compiler sees one unit and can inline across them. Each opens with what it
uses: from a .pxd file by cimport, and from a part above it by a comment. `cdef inline` always inlines.
"""

cimport numpy as cnp

cnp.import_array()

include "platform/tuning.pxi"
include "platform/team.pxi"

include "simd/transpose.pxi"
include "simd/elementary.pxi"

include "gemm/tile.pxi"
include "gemm/packing.pxi"
include "gemm/matmul.pxi"
include "gemm/dots.pxi"
include "gemm/skipping.pxi"
include "gemm/peak.pxi"

include "program/dataset.pxi"
include "program/moves.pxi"
include "program/binding.pxi"
include "program/planner.pxi"

include "ops/shared.pxi"
include "ops/activation.pxi"
include "ops/curvature.pxi"
include "ops/batch_norm.pxi"
include "ops/dense_gradient.pxi"
include "ops/dense.pxi"
include "ops/dropout.pxi"
include "ops/embedding.pxi"
include "ops/layer_norm.pxi"
include "ops/piecewise_linear.pxi"
include "ops/residual.pxi"
include "ops/sparse_dense.pxi"

include "losses/losses.pxi"
include "losses/derivatives.pxi"
include "losses/heads.pxi"

include "optimizers/update.pxi"
include "optimizers/rotations.pxi"
include "optimizers/inverse_hessian.pxi"

include "runtime/passes.pxi"
include "runtime/predict.pxi"
include "runtime/division.pxi"
include "runtime/blocks.pxi"
include "runtime/entries.pxi"
include "runtime/training.pxi"
include "runtime/gradients.pxi"
include "runtime/tables.pxi"
include "runtime/rotated_update.pxi"
include "runtime/step.pxi"
include "runtime/scratch.pxi"
include "runtime/thread_tuner.pxi"
include "runtime/reports.pxi"
include "runtime/runner.pxi"
include "runtime/training_run.pxi"

include "bindings/datasets.pxi"
include "bindings/program.pxi"
include "bindings/tape.pxi"
include "bindings/stepper.pxi"
include "bindings/updates.pxi"
include "bindings/inverse_hessian.pxi"
include "bindings/elementwise.pxi"
include "bindings/scaling.pxi"
include "bindings/shuffle.pxi"
