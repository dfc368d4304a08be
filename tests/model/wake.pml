/*
 * The sleep word, for the models that stand on it. It takes the same steps as in sleep.pml, but
 * keeps only what they can observe: the word's low bit, and whose ticket still equals the word. The
 * word only rises, and each rise from an odd value wakes all, so to sleep is to wait for a stale
 * ticket.
 */

bool armed;
byte tickets; /* a bit for each member */

#define has_ticket (tickets & BIT(me))

inline wake_arm()
{
    d_step { armed = true; tickets = tickets | BIT(me) }
}

inline drop_ticket()
{
    tickets = tickets & ~BIT(me)
}

inline wake_notify()
{
    if
    :: armed -> d_step { armed = !armed; tickets = 0 }
    :: else
    fi
}
