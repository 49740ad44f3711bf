#include "bridge/inspect/frames.h"

/* RFC 6455, section 5.2. */
#define FINAL_BIT 0x80
#define CONTROL_BIT 0x08
#define MASKED_BIT 0x80
#define LENGTH_BITS 0x7f
#define LENGTH_IN_TWO_BYTES 126
#define LENGTH_IN_EIGHT_BYTES 127

static size_t extended_length_bytes(const Frames *frames)
{
    uint8_t length = frames->head[1] & LENGTH_BITS;
    return length == LENGTH_IN_EIGHT_BYTES ? 8 : length == LENGTH_IN_TWO_BYTES ? 2 : 0;
}

static gboolean has_head(const Frames *frames)
{
    return frames->head_length == 2 + extended_length_bytes(frames) + (frames->head[1] & MASKED_BIT ? 4 : 0);
}

static Binary take(Binary *input, size_t size)
{
    *input = (Binary){ input->len - size, input->data + size };
    return (Binary){ size, input->data - size };
}

Binary frames_read(Frames *frames, Binary *input, gboolean *ends_message)
{
    *ends_message = FALSE;
    if (!has_head(frames)) {
        frames->head[frames->head_length++] = *take(input, 1).data;
        if (!has_head(frames))
            return (Binary){ 0 };
        frames->left = extended_length_bytes(frames) ? 0 : frames->head[1] & LENGTH_BITS;
        for (size_t i = 0; i < extended_length_bytes(frames); i++)
            frames->left = frames->left << 8 | frames->head[2 + i];
    }
    Binary payload = take(input, MIN(frames->left, input->len));
    gboolean is_data = !(frames->head[0] & CONTROL_BIT);
    frames->left -= payload.len;
    if (!frames->left) {
        *ends_message = is_data && frames->head[0] & FINAL_BIT;
        *frames = (Frames){ 0 };
    }
    return is_data ? payload : (Binary){ 0 };
}
