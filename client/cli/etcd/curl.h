/*
 * The little of libcurl that is used. It is loaded when a bridge starts, so that neither building
 * nor any other command needs it. tests/unit/curl.c checks these numbers against its own header.
 */
#pragma once

#include <stddef.h>

#define CURL_OPTIONS(X)       \
    X(CAINFO, 10065)          \
    X(CONNECTTIMEOUT_MS, 156) \
    X(ERRORBUFFER, 10010)     \
    X(HTTPHEADER, 10023)      \
    X(NOPROGRESS, 43)         \
    X(NOSIGNAL, 99)           \
    X(POSTFIELDS, 10015)      \
    X(PROXY, 10004)           \
    X(SSLCERT, 10025)         \
    X(SSLKEY, 10087)          \
    X(TCP_KEEPALIVE, 213)     \
    X(TCP_KEEPIDLE, 214)      \
    X(TCP_KEEPINTVL, 215)     \
    X(TIMEOUT_MS, 155)        \
    X(URL, 10002)             \
    X(WRITEDATA, 10001)       \
    X(WRITEFUNCTION, 20011)   \
    X(XFERINFODATA, 10057)    \
    X(XFERINFOFUNCTION, 20219)

#define CURL_OPTION(name, number) SET_##name = (number),
enum {
    CURL_OPTIONS(CURL_OPTION) GET_RESPONSE_CODE = 0x200002,
    CURL_INIT_ALL = 3,
};

struct curl {
    int (*global_init)(long flags);
    void *(*easy_init)(void);
    int (*easy_setopt)(void *easy, int option, ...);
    int (*easy_perform)(void *easy);
    int (*easy_getinfo)(void *easy, int what, ...);
    void (*easy_cleanup)(void *easy);
    void *(*slist_append)(void *list, const char *text);
    void (*slist_free_all)(void *list);
};
