#include "join/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/setting.h"
#include "base/sys.h"

af_socket_address af_socket_address_of(const af_address *address) {
    af_socket_address made = {.v6 = {}};
    if (address->version == 4) {
        made.v4 = (struct sockaddr_in){AF_INET, .sin_port = htons(address->port)};
        memcpy(&made.v4.sin_addr, address->bytes, sizeof made.v4.sin_addr);
        made.length = sizeof made.v4;
    } else {
        made.v6 = (struct sockaddr_in6){AF_INET6, .sin6_port = htons(address->port)};
        memcpy(&made.v6.sin6_addr, address->bytes, sizeof made.v6.sin6_addr);
        made.length = sizeof made.v6;
    }
    return made;
}

static af_address address_of(const struct sockaddr *any) {
    af_socket_address given;
    af_address made = {.version = any->sa_family == AF_INET ? 4 : 6};
    if (made.version == 4) {
        memcpy(&given.v4, any, sizeof given.v4);
        memcpy(made.bytes, &given.v4.sin_addr, sizeof given.v4.sin_addr);
        made.port = ntohs(given.v4.sin_port);
    } else {
        memcpy(&given.v6, any, sizeof given.v6);
        memcpy(made.bytes, &given.v6.sin6_addr, sizeof given.v6.sin6_addr);
        made.port = ntohs(given.v6.sin6_port);
    }
    return made;
}

static const char *number_of(const af_address *address, char text[INET6_ADDRSTRLEN]) {
    return inet_ntop(address->version == 4 ? AF_INET : AF_INET6, address->bytes, text,
                     INET6_ADDRSTRLEN);
}

af_address_text af_address_name(const af_address *address) {
    af_address_text name;
    char number[INET6_ADDRSTRLEN];
    snprintf(name.text, sizeof name.text, address->version == 4 ? "%s:%d" : "[%s]:%d",
             number_of(address, number), address->port);
    return name;
}

bool af_is_loopback(const af_address *address) {
    return address->version == 4
               ? address->bytes[0] == IN_LOOPBACKNET
               : !memcmp(address->bytes, &in6addr_loopback, sizeof address->bytes);
}

/* ---- This host's addresses ----------------------------------------------------------------- */

/* A link-local IPv6 address means nothing to another host without its interface. */
static void consider(af_interfaces *own, const struct ifaddrs *entry, const char *wanted) {
    af_address address = address_of(entry->ifa_addr);
    char number[INET6_ADDRSTRLEN];
    if (!(entry->ifa_flags & IFF_UP) || own->count == AF_LENGTH(own->addresses) ||
        (address.version == 6 && address.bytes[0] == 0xfe && address.bytes[1] >> 6 == 2))
        return;
    if (own->named ? strcasecmp(wanted, entry->ifa_name) != 0 &&
                         strcasecmp(wanted, number_of(&address, number)) != 0
                   : entry->ifa_flags & IFF_LOOPBACK)
        return;
    const af_address mask = address_of(entry->ifa_netmask);
    for (size_t i = 0; i < sizeof mask.bytes; i++)
        address.prefix += __builtin_popcount(mask.bytes[i]);
    own->addresses[own->count++] = address;
}

allfold_status af_interfaces_list(af_interfaces *own) {
    char wanted[AF_SETTING_BYTES];
    struct ifaddrs *entries;
    *own = (af_interfaces){.named = af_setting_text("ALLFOLD_INTERFACE", wanted)};
    if (AF_SYS(getifaddrs(&entries)) != 0)
        return af_system_error("list the network interfaces");
    for (int family = AF_INET; family; family = family == AF_INET ? AF_INET6 : 0)
        for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
            if (entry->ifa_addr && entry->ifa_addr->sa_family == family)
                consider(own, entry, wanted);
    freeifaddrs(entries);
    if (own->named && !own->count)
        return af_bad_argument("ALLFOLD_INTERFACE is \"%s\", but this host has no such interface "
                               "or address that is up",
                               wanted);
    return ALLFOLD_OK;
}

/* ---- The choice ---------------------------------------------------------------------------- */

static int index_of(const af_interfaces *list, const af_address *address) {
    for (int i = 0; i < list->count; i++)
        if (list->addresses[i].version == address->version &&
            memcmp(list->addresses[i].bytes, address->bytes, sizeof address->bytes) == 0)
            return i;
    return -1;
}

static bool in_subnet(const af_address *net, const af_address *address) {
    for (int bit = 0; bit < net->prefix; bit++)
        if ((net->bytes[bit / 8] ^ address->bytes[bit / 8]) >> (7 - bit % 8) & 1)
            return false;
    return true;
}

/* Connecting a datagram socket sends nothing. Gives -1 if there is no route. */
static int source_toward(const af_interfaces *own, af_address target) {
    target.port = 1;
    af_socket_address at = af_socket_address_of(&target);
    af_descriptor probe = {};
    const bool routed =
        af_descriptor_adopt(&probe,
                            AF_SYS(socket(at.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0))) &&
        connect(probe.fd, &at.any, at.length) == 0 &&
        getsockname(probe.fd, &at.any, &at.length) == 0;
    af_descriptor_close(&probe);
    const af_address source = address_of(&at.any);
    return routed ? index_of(own, &source) : -1;
}

/* An address that another host has too, as container bridges do, can serve neither. */
static void score(const af_interfaces *own, const af_interfaces *other, int hosts,
                  int64_t *scores) {
    int gains[AF_LENGTH(own->addresses)] = {};
    for (const af_address *theirs = other->addresses; theirs < other->addresses + other->count;
         theirs++) {
        const int shared = index_of(own, theirs);
        const int source = shared < 0 ? source_toward(own, *theirs) : -1;
        if (shared >= 0)
            scores[shared] = INT64_MIN;
        if (source >= 0)
            gains[source] =
                (int)af_max(gains[source], hosts + 1 + in_subnet(&own->addresses[source], theirs));
    }
    for (int i = 0; i < own->count; i++)
        scores[i] += gains[i];
}

allfold_status af_address_choose(const af_interfaces *own, const af_interfaces *const *others,
                                 int count, af_address *chosen) {
    int64_t scores[AF_LENGTH(own->addresses)] = {};
    int best = 0;
    for (int i = 0; i < count; i++)
        score(own, others[i], count, scores);
    for (int i = 1; i < own->count; i++)
        best = scores[i] > scores[best] ? i : best;
    if (own->named || scores[best] > 0)
        *chosen = own->addresses[best];
    else if (count == 0)
        *chosen = (af_address){.version = 4, .bytes = {IN_LOOPBACKNET, 0, 0, 1}};
    else
        return af_fail(ALLFOLD_ERROR_SYSTEM,
                       "no address of this host has a route to the other hosts: name one, or its "
                       "interface, in ALLFOLD_INTERFACE");
    return ALLFOLD_OK;
}

allfold_status af_listen(af_descriptor *listener, af_address *address) {
    af_socket_address at = af_socket_address_of(address);
    const int type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
    if (!af_descriptor_adopt(listener, AF_SYS(socket(at.any.sa_family, type, 0))) ||
        AF_SYS(bind(listener->fd, &at.any, at.length)) != 0 ||
        AF_SYS(listen(listener->fd, SOMAXCONN)) != 0 ||
        AF_SYS(getsockname(listener->fd, &at.any, &at.length)) != 0) {
        char number[INET6_ADDRSTRLEN], action[64];
        snprintf(action, sizeof action, "listen on %s", number_of(address, number));
        return af_system_error(action);
    }
    address->port = address_of(&at.any).port;
    return ALLFOLD_OK;
}
