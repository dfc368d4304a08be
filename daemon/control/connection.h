/* Connections to control.sock: lines in, lines out. rpc.c gives them their meaning. */
#pragma once

#include "daemon/base/listener.h"

void control_accept(int fd, const struct ucred *peer);
