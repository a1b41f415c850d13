/* Network addresses, and the choice of the one that a rank listens on. No host name is ever looked
 * up: a host's own name often stands for 127.0.1.1, or for nothing. */
#pragma once

#include <netinet/in.h>

#include "base/fork.h"

typedef struct af_address {
    uint8_t version; /* 4 or 6 */
    uint8_t prefix;  /* the length of its subnet's mask */
    uint16_t port;
    uint8_t bytes[16];
} af_address;

typedef struct af_socket_address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    socklen_t length;
} af_socket_address;

af_socket_address af_socket_address_of(const af_address *address);

typedef struct af_address_text {
    char text[INET6_ADDRSTRLEN + 16];
} af_address_text;

/* "10.0.0.2:4242" or "[fd00::2]:4242" */
af_address_text af_address_name(const af_address *address);

bool af_is_loopback(const af_address *address);

/* The addresses of a host that others might reach, IPv4 first. */
typedef struct af_interfaces {
    uint8_t count;
    bool named; /* by ALLFOLD_INTERFACE */
    af_address addresses[12];
} af_interfaces;

allfold_status af_interfaces_list(af_interfaces *own);

/* The address from which the kernel routes to most of the other hosts, and to most without a
 * gateway. With no other hosts it is the loopback address. */
allfold_status af_address_choose(const af_interfaces *own, const af_interfaces *const *others,
                                 int count, af_address *chosen);

/* Listens on a free port of `address`, and sets that. */
allfold_status af_listen(af_descriptor *listener, af_address *address);
