/* Trying out what a sandbox's kernel, such as gVisor, may lack. */
#pragma once

#include <stddef.h>

/* Appends each promise that does not hold here to `text`. */
void kernel_describe_lacks(char *text, size_t capacity);
