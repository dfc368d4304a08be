#include "tests/model/sequence/model.h"

struct model model;

size_t model_member_count(void)
{
    size_t count = 0;
    EACH(member, model.members)
        count += member->label != 0;
    return count;
}

static bool has_keeper(void)
{
    EACH(member, model.members) {
        if (is_keeper(member))
            return true;
    }
    return false;
}

static void space_end(int code, const struct member *culprit)
{
    if (model.end.code)
        return;
    model.end = (struct fault){code, culprit->label};
    EACH(member, model.members)
        member->end = model.end;
}

static void space_start_afresh(void)
{
    EACH(object, model.objects) {
        if (object->lifetime != SHMSYNC_PERSIST)
            object_outlive(object, EXPIRING);
    }
    model.occupied = false;
    model.end = model.last_death = (struct fault){0};
}

static void space_tidy(void)
{
    if (!has_keeper() && (model.occupied || model.end.code)) {
        model.last_fault = model.end.code ? model.end : model.last_death;
        space_start_afresh();
    }
    if (!model_member_count())
        space_start_afresh();
}

static struct outcome member_attach(struct member *member, const struct step *step)
{
    if ((step->flags & SHMSYNC_VITAL) && (step->flags & SHMSYNC_OBSERVER))
        return outcome_of(SHMSYNC_EINVAL);
    if (model.end.code)
        return outcome_of_fault(model.end);
    if ((step->flags & SHMSYNC_JOIN) && !has_keeper())
        return model.last_fault.code ? outcome_of_fault(model.last_fault)
                                     : outcome_of(SHMSYNC_ENOENT);

    *member = (struct member){.label = step->argument, .flags = step->flags};
    model.occupied |= is_keeper(member);
    return outcome_of(0);
}

static void member_end(struct member *member, bool died)
{
    if (died)
        model.last_death = (struct fault){SHMSYNC_EPEERDIED, member->label};
    if (member->flags & SHMSYNC_VITAL)
        space_end(died ? SHMSYNC_EPEERDIED : SHMSYNC_ECLOSED, member);
    EACH(handle, model.handles) {
        if (handle->object && handle->member == member)
            handle_end(handle, died);
    }
    member->label = 0;
}

static struct outcome name_unlink(uint32_t name)
{
    struct object *object = object_named(name);
    if (object)
        object->named = false;
    return outcome_of(object ? 0 : SHMSYNC_ENOENT);
}

/* Only the daemon had the memory of an object that nobody has open. */
static void messages_lose(void)
{
    EACH(object, model.objects) {
        if (object_handle_count(object))
            continue;
        object->channel.lost = object->value;
        memset(object->queue.jobs, 0, sizeof(object->queue.jobs));
    }
}

static struct outcome step_apply(const struct step *step)
{
    struct member *member = &model.members[step->member];
    struct handle *handle = handle_at(step->member, step->slot);

    switch (step->verb) {
    case RESTART:
        messages_lose();
        break;
    case ATTACH:
        return member_attach(member, step);
    case DETACH:
    case ABANDON:
    case DIE:
        member_end(member, step->verb != DETACH);
        break;
    case ABORT_SPACE:
        space_end(SHMSYNC_EABORTED, member);
        break;
    case CHECK_SPACE:
        return outcome_of_fault(member->end);
    case UNLINK:
        return name_unlink(step->name);
    case OPEN:
        return handle_open(handle, step);
    case CLOSE_HANDLE:
        handle_end(handle, false);
        break;
    case RENEW:
        return handle_renew(handle);
    case ABORT_OBJECT:
        return handle_abort(handle);
    default:
        return handle_use(handle, step);
    }
    return outcome_of(0);
}

struct outcome model_take(const struct step *step)
{
    struct outcome outcome = step_apply(step);
    space_tidy();
    return outcome;
}
