#include <braid/scheduler/device.h>
