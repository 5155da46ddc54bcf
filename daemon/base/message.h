/* What the users of proto/pmwal.proto share. */
#pragma once

#include "pmwal.pb-c.h"
#include "store/losses.h"

/* For any message that was parsed, unpacked or copied. */
#define AUTO_MESSAGE CLEANUP(message_release)
void message_release(void *variable);
/* A deep copy. NULL if memory is short. */
void *message_copy(const ProtobufCMessage *message);

/* Without its explanation and hint. */
Pmwal__Loss message_of_loss(const struct loss *loss);
