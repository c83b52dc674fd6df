/* Makes an allocation fail, by wrapping the allocators that the product calls. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Lets that many succeed, and fails the next. */
void allocations_fail_after(uint64_t count);
/* Says whether one has failed since, and fails no more. */
bool allocations_heal(void);

/* While excused, allocations succeed and are not counted. */
void allocations_excuse(bool excused);

/* The size of the largest that was asked for since the last call. */
uint64_t allocations_take_largest(void);

/* Counts an allocation, and says whether it is the one to fail. */
bool allocation_fails(void);
