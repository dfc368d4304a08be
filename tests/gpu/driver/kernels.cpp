// NOLINTNEXTLINE(bugprone-suspicious-include): the same source, for the host
#include "../kernels.cu"
