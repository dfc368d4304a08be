/*
 * All that the command and the Python module may use of the library beyond include/. They link its
 * objects, so none of this is exported or has to stay as it is.
 */
#pragma once

#include "client/base/binding.h"  /* a language's hooks, and the calls that only it needs */
#include "client/base/thread.h"   /* holding a mutex, and starting a thread */
#include "client/cuda/mapping.h"  /* keeping GPU memory mapped under a view */
#include "client/cuda/share.h"    /* sharing a tensor together with its layout */
#include "client/kinds/barrier.h" /* the cluster's cells, for a bridge */
#include "client/kinds/channel.h" /* messages that have a form */
#include "client/kinds/kind.h"    /* any kind by its number, and the calls that all handles share */
#include "client/kinds/queue.h"   /* the same, and what multiprocessing's queues need */
