/* What the users of proto/pmwal.proto share. */
#pragma once

#include "pmwal.pb-c.h"
#include "store/control.h"
#include "store/losses.h"

/* For any message that was parsed, unpacked or copied. */
#define AUTO_MESSAGE CLEANUP(message_release)
void message_release(void *variable);
/* A deep copy. NULL if memory is short. */
void *message_copy(const ProtobufCMessage *message);

/* Without its explanation and hint. */
Pmwal__Loss message_of_loss(const struct loss *loss);

/* Room for the quorum_ends of a status, or of an off-site head. */
struct quorum_end_list {
    Pmwal__QuorumEnd ends[ABANDONED_TAILS_MAX];
    Pmwal__QuorumEnd *pointers[ABANDONED_TAILS_MAX];
};

/* Lists where each dismissed tail begins, and returns how many there are. */
size_t list_quorum_ends(const struct control *control, struct quorum_end_list *list);
