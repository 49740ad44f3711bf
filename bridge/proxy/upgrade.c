#include "bridge/proxy/upgrade.h"

#include "bridge/inspect/frames.h"

#define RECHECK_MS 2000

typedef struct {
    const Route *route;
    Coro *relaying;
    Frames frames;
    Meter meter;
} Upgrade;

static void meter_messages(void *arg, Binary part)
{
    Upgrade *upgrade = arg;
    while (part.len) {
        gboolean ends_message = FALSE;
        meter_feed(&upgrade->meter, frames_read(&upgrade->frames, &part, &ends_message));
        if (ends_message)
            route_charge(upgrade->route, meter_finish(&upgrade->meter, 0));
    }
}

static void watch_secrets(void *arg)
{
    const Upgrade *upgrade = arg;
    while (coro_sleep(RECHECK_MS))
        if (!route_is_still_valid(upgrade->route))
            coro_cancel(upgrade->relaying);
}

void upgrade_relay(const Route *route, Endpoint client, Endpoint server, Mask *mask, gboolean is_websocket)
{
    Upgrade upgrade = { .route = route, .relaying = coro_self() };
    g_autoptr(Coro) watcher = route->injection_count ? coro_start(watch_secrets, &upgrade) : NULL;
    relay(
        route->flow, client, server,
        (Tap){ .mask = mask, .read = watcher && is_websocket ? meter_messages : NULL, .context = &upgrade });
    route_charge(route, meter_finish(&upgrade.meter, 0));
}
