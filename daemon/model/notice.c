#include "daemon/model/notice.h"

#include "daemon/model/handle.h"

static STAILQ_HEAD(, notice_listener) listeners = STAILQ_HEAD_INITIALIZER(listeners);

void notice_listen(struct notice_listener *listener)
{
    STAILQ_INSERT_TAIL(&listeners, listener, link);
}

static void notice_send(struct notice notice)
{
    const struct notice_listener *listener;
    STAILQ_FOREACH(listener, &listeners, link)
    listener->hear(&notice);
}

void notice_of_space(enum notice_what what, const struct space *space, const shmsync_fault *fault)
{
    notice_send((struct notice){what, space, .fault = fault});
}

void notice_of_member(enum notice_what what, const struct member *member,
                      const shmsync_fault *fault)
{
    notice_send((struct notice){what, member->space, .member = member, .fault = fault});
}

void notice_of_object(enum notice_what what, const struct object *object,
                      const shmsync_fault *fault)
{
    notice_send((struct notice){what, object->space, .object = object, .fault = fault});
}
