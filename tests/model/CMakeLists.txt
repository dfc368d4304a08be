# check_model(NAME MODEL EXPECTED [SWITCH...]); see check.sh. Memory and depth bound a search.
function(check_model name model)
  add_test(NAME model_${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml ${ARGN})
  set_tests_properties(model_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 0)
endfunction()

# A broken variant shows that the model can tell: it must fail, and in the way that is expected.
function(reject model variant expected)
  string(TOLOWER ${variant} name)
  check_model(${model}_rejects_${name} ${model} ${expected} ${variant} ${ARGN})
endfunction()

check_model(sleep sleep sound)
reject(sleep NO_SECOND_LOOK no_lost_wake)
reject(sleep CLEAR_THE_BIT no_lost_wake)
reject(sleep WAKE_SEPARATELY no_lost_wake)
reject(sleep NO_WAKE_WHEN_GONE no_lost_wake)

set(one_waiter WAITERS=1 CHANNELS=1 CELLS=2 SIGNALERS=2)
check_model(bell_with_two_cells bell sound ${one_waiter})
check_model(bell_with_a_shared_channel bell sound WAITERS=2 CHANNELS=1 CELLS=1 SIGNALERS=1)
check_model(bell_with_two_channels bell sound WAITERS=2 CHANNELS=2 CELLS=1 SIGNALERS=1)
reject(bell CLEAR_BEFORE_RING no_lost_wake ${one_waiter})
reject(bell NO_ARMING_COUNT no_lost_wake ${one_waiter})
reject(bell WORD_STANDS_STILL no_lost_wake ${one_waiter})

check_model(once once sound)
reject(once ABANDON_AT_MARK one_worker)
reject(once KEEP_BOUND_VALUE dead_own_nothing)
reject(once READ_WITHOUT_RECHECK reads_are_whole)
reject(once MOVE_BEFORE_BLAME heir_is_told)
reject(once NO_REVIEW_AT_TIMEOUT consumer_is_told)
reject(once NO_REVIEW_AT_SUCCESS consumer_is_told)

check_model(lock_with_one_permit lock sound PERMITS=1)
check_model(lock_with_two_permits lock sound PERMITS=2)
reject(lock FREE_AT_MARK one_holder PERMITS=1)
reject(lock FREE_WITHOUT_BLAME heir_is_told PERMITS=1)
reject(lock FREE_ONLY_THE_FIRST no_permit_lost PERMITS=2)
reject(lock GRACE_STARTS_AGAIN deferring_ends PERMITS=1)
reject(lock DEFER_UNTIL_WOKEN hang PERMITS=1)

check_model(barrier barrier sound)
reject(barrier ARRIVE_AGAIN nobody_passes_early)
reject(barrier FAULT_BESIDE_COUNT ranks_agree)
reject(barrier FAULT_BEFORE_COUNT ranks_agree)
reject(barrier NO_WAKE_AT_CLOSE hang)
