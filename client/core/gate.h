/*
 * The gate is one word that every call checks first. It lies in a page that a fork wipes, so a
 * child finds it 0 however it was forked. Where the kernel cannot wipe a page, as under gVisor, a
 * fork handler does.
 */
#pragma once

#include "shm/base.h"

#define GATE_UNFORKED 1U
#define GATE_ATTACHED 2U
#define GATE_CANCELLED 4U
#define GATE_OPEN (GATE_UNFORKED | GATE_ATTACHED)

int gate_create(_Atomic uint32_t **out);

/* Accepts NULL, and a gate that was inherited. */
void gate_free(_Atomic uint32_t *gate);
