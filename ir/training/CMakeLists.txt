braid_public_headers(losses.h step.h)
