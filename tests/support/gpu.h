#pragma once

#include <braid/engine/devices.h>

#include "support/gpu_skip.h"

/// Leaves the test if there is no GPU: as skipped, or as failed under BRAID_REQUIRE_GPU=1.
#define BRAID_NEEDS_GPU() BRAID_SKIP_WITHOUT_GPU(::braid::survey_devices().why_no_gpu)
