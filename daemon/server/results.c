#include "server/results.h"

void result_row(struct wire *wire, const struct column *columns, size_t count)
{
    wire_begin(wire, 'T');
    wire_put_number(wire, count, sizeof(uint16_t));
    for (size_t i = 0; i < count; i++) {
        wire_put_text(wire, columns[i].name);
        wire_put_number(wire, 0, sizeof(uint32_t) + sizeof(uint16_t)); /* of no table */
        wire_put_number(wire, columns[i].type, sizeof(uint32_t));
        wire_put_number(wire, columns[i].type == COLUMN_INT8 ? sizeof(int64_t) : UINT16_MAX,
                        sizeof(uint16_t));
        wire_put_number(wire, UINT32_MAX, sizeof(uint32_t)); /* no type modifier */
        wire_put_number(wire, 0, sizeof(uint16_t));          /* as text */
    }
    wire_end(wire);

    wire_begin(wire, 'D');
    wire_put_number(wire, count, sizeof(uint16_t));
    for (size_t i = 0; i < count; i++) {
        const char *value = columns[i].value;
        wire_put_number(wire, value ? strlen(value) : UINT32_MAX, sizeof(uint32_t));
        if (value)
            wire_put_bytes(wire, value, strlen(value));
    }
    wire_end(wire);
}

void result_complete(struct wire *wire, const char *tag)
{
    wire_queue(wire, 'C', tag, strlen(tag) + 1);
}

void result_copy_both(struct wire *wire)
{
    wire_begin(wire, 'W');
    wire_put_number(wire, 0, sizeof(uint8_t) + sizeof(uint16_t)); /* no format, and no columns */
    wire_end(wire);
}
