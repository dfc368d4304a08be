#include "client/cli/etcd/etcd.h"

#include <dlfcn.h>
#include <resolv.h>
#include <string.h>

#include "client/cli/etcd/curl.h"
#include "client/cli/query/read.h"
#include "shm/paths.h"

#define REPLY_MAX (64 << 20)
#define CURL_ERROR_TEXT_SIZE 256
#define HTTP_OK 200
#define ELECTION_PATIENCE (5 * SECOND)
#define ELECTION_LOOK (100 * MILLISECOND)

/* gRPC's codes that say nothing about the request, so that another endpoint may do better. */
#define CODE_IS_THE_ENDPOINTS(code) ((code) <= 2 || (code) == 4 || (code) == 13 || (code) == 14)

static struct curl curl;

static struct {
    struct list endpoints;
    const char *cacert;
    const char *cert;
    const char *key;
    cJSON *login; /* NULL without a user */
    long timeout_ms;
} settings;

static _Atomic size_t turn; /* rises whenever the endpoint of that number has failed */

/* ---- Settings ---- */

static int curl_load(struct failure *failure)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);

#define LOAD(name) (*(void **)&curl.name = dlsym(library, "curl_" #name))
    if (library && LOAD(global_init) && LOAD(easy_init) && LOAD(easy_setopt) &&
        LOAD(easy_perform) && LOAD(easy_getinfo) && LOAD(easy_cleanup) && LOAD(slist_append) &&
        LOAD(slist_free_all) && curl.global_init(CURL_INIT_ALL) == 0)
        return 0;
    return failure_set(
        failure, SHMSYNC_ESYSTEM,
        "a bridge needs libcurl.so.4; install the package libcurl4 (on Red Hat, libcurl)");
}

static int endpoint_add(char *text, struct failure *failure)
{
    const char *scheme = settings.cacert || settings.cert ? "https://" : "http://";
    char *url;

    if (strchr(text, '@'))
        return failure_set(
            failure, SHMSYNC_EINVAL,
            "an endpoint cannot hold a password, which anyone could read there; set $ETCDCTL_USER");
    if (strncmp(text, "http://", strlen("http://")) == 0 ||
        strncmp(text, "https://", strlen("https://")) == 0)
        scheme = "";
    else if (strstr(text, "://"))
        return failure_set(failure, SHMSYNC_EINVAL, "the endpoint '%s' is not http or https", text);
    int length = (int)strlen(text) - (text[strlen(text) - 1] == '/');
    list_add(&settings.endpoints,
             memory_check(asprintf(&url, "%s%.*s", scheme, length, text) < 0 ? NULL : url));
    return 0;
}

static int login_read(struct failure *failure)
{
    const char *user = environment_get("ETCDCTL_USER");
    const char *password = environment_get("ETCDCTL_PASSWORD");

    if (!user)
        return 0;
    const char *colon = password ? NULL : strchr(user, ':');
    if (!password && !colon)
        return failure_set(
            failure, SHMSYNC_EINVAL,
            "$ETCDCTL_USER needs a password: set it to NAME:PASSWORD, or set $ETCDCTL_PASSWORD");

    AUTO_FREE char *name =
        memory_check(strndup(user, colon ? (size_t)(colon - user) : strlen(user)));
    settings.login = cJSON_CreateObject();
    json_add_text(settings.login, "name", name);
    json_add_text(settings.login, "password", colon ? colon + 1 : password);
    return 0;
}

int etcd_configure(const struct arguments *arguments, int64_t timeout, struct failure *failure)
{
    AUTO_FREE char *endpoints = memory_check(strdup(arguments->texts[OPTION_ETCD] ?: environment_get("ETCDCTL_ENDPOINTS") ?: ""));
    char *rest;

    settings.cacert = arguments->texts[OPTION_CACERT] ?: environment_get("ETCDCTL_CACERT");
    settings.cert = arguments->texts[OPTION_CERT] ?: environment_get("ETCDCTL_CERT");
    settings.key = arguments->texts[OPTION_KEY] ?: environment_get("ETCDCTL_KEY");
    settings.timeout_ms = timeout / MILLISECOND;
    for (char *each = strtok_r(endpoints, ", ", &rest); each; each = strtok_r(NULL, ", ", &rest)) {
        if (endpoint_add(each, failure) < 0)
            return SHMSYNC_EINVAL;
        if ((arguments->texts[OPTION_CACERT] || arguments->texts[OPTION_CERT]) &&
            strncmp(each, "http://", strlen("http://")) == 0)
            return failure_set(failure, SHMSYNC_EINVAL,
                               "'%s' has no TLS, so no certificate would be used; write https://",
                               each);
    }
    if (!settings.endpoints.count)
        return failure_set(failure, SHMSYNC_EINVAL,
                           "name etcd's endpoints with --etcd or $ETCDCTL_ENDPOINTS");
    return login_read(failure) ?: curl_load(failure);
}

/* ---- One request to one endpoint ---- */

struct transfer {
    size_t turn;
    char *text; /* what has come, and has not been heard */
    size_t size;
    size_t capacity;
    bool (*hear)(const cJSON *result); /* these two are set for a watch */
    bool (*is_wanted)(void);
    long status;
    char error[CURL_ERROR_TEXT_SIZE];
};

static size_t on_data(const char *data, size_t unit, size_t count, struct transfer *transfer)
{
    size_t size = unit * count;

    if (transfer->size + size > REPLY_MAX)
        return 0;
    if (transfer->size + size >= transfer->capacity) {
        transfer->capacity = 2 * (transfer->size + size) + 1;
        transfer->text = memory_check(realloc(transfer->text, transfer->capacity));
    }
    memcpy(transfer->text + transfer->size, data, size);
    transfer->text[transfer->size += size] = '\0';
    if (!transfer->hear || !memchr(data, '\n', size))
        return size;

    for (char *end; (end = memchr(transfer->text, '\n', transfer->size));) {
        size_t length = (size_t)(end + 1 - transfer->text);
        AUTO_JSON cJSON *line = json_parse(transfer->text, length - 1);
        if (!json_has(line, "result") || !transfer->hear(json_item(line, "result")))
            return 0;
        memmove(transfer->text, end + 1, transfer->size -= length);
    }
    return size;
}

/* A nonzero result ends the transfer. */
static int on_progress(const struct transfer *transfer, int64_t to_get, int64_t got,
                       int64_t to_send, int64_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return transfer->turn != atomic_load(&turn) || !transfer->is_wanted();
}

static const char *endpoint_of(size_t its_turn)
{
    return settings.endpoints.items[its_turn % settings.endpoints.count];
}

static void easy_prepare(struct etcd *etcd)
{
    etcd->easy = memory_check(curl.easy_init());
    curl.easy_setopt(etcd->easy, SET_NOSIGNAL, 1L);
    curl.easy_setopt(etcd->easy, SET_PROXY, "");
    curl.easy_setopt(etcd->easy, SET_TCP_KEEPALIVE, 1L); /* a watch sends nothing else */
    curl.easy_setopt(etcd->easy, SET_TCP_KEEPIDLE, 2L);
    curl.easy_setopt(etcd->easy, SET_TCP_KEEPINTVL, 1L);
    curl.easy_setopt(etcd->easy, SET_CONNECTTIMEOUT_MS, settings.timeout_ms);
    curl.easy_setopt(etcd->easy, SET_WRITEFUNCTION, on_data);
    curl.easy_setopt(etcd->easy, SET_XFERINFOFUNCTION, on_progress);
    curl.easy_setopt(etcd->easy, SET_SSLCERT, settings.cert);
    curl.easy_setopt(etcd->easy, SET_SSLKEY, settings.key);
    if (settings.cacert)
        curl.easy_setopt(etcd->easy, SET_CAINFO, settings.cacert);
}

/* A member that has no leader then refuses at once, and ends its watches. */
static bool transfer_run(struct etcd *etcd, struct transfer *transfer, const char *method,
                         const cJSON *request)
{
    AUTO_FREE char *body = memory_check(cJSON_PrintUnformatted(request));
    void *headers = memory_check(curl.slist_append(NULL, "Grpc-Metadata-hasleader: true"));
    char url[MESSAGE_SIZE] = "";

    if (!etcd->easy)
        easy_prepare(etcd);
    curl.slist_append(headers, "Expect:");
    if (etcd->authorization)
        curl.slist_append(headers, etcd->authorization);
    text_append(url, sizeof(url), "%s/v3/%s", endpoint_of(transfer->turn), method);
    curl.easy_setopt(etcd->easy, SET_URL, url);
    curl.easy_setopt(etcd->easy, SET_HTTPHEADER, headers);
    curl.easy_setopt(etcd->easy, SET_POSTFIELDS, body);
    curl.easy_setopt(etcd->easy, SET_ERRORBUFFER, transfer->error);
    curl.easy_setopt(etcd->easy, SET_WRITEDATA, transfer);
    curl.easy_setopt(etcd->easy, SET_XFERINFODATA, transfer);
    curl.easy_setopt(etcd->easy, SET_NOPROGRESS, (long)!transfer->hear);
    curl.easy_setopt(etcd->easy, SET_TIMEOUT_MS, transfer->hear ? 0L : settings.timeout_ms);

    bool done = curl.easy_perform(etcd->easy) == 0;
    curl.easy_getinfo(etcd->easy, GET_RESPONSE_CODE, &transfer->status);
    curl.easy_setopt(etcd->easy, SET_ERRORBUFFER, NULL);
    curl.slist_free_all(headers);
    return done;
}

/* Returns the reply, or else says why there is none. A stream's reply and error are wrapped. */
static cJSON *post(struct etcd *etcd, size_t its_turn, const char *method, const cJSON *request,
                   char *why)
{
    struct transfer transfer = {.turn = its_turn};
    bool done = transfer_run(etcd, &transfer, method, request);
    AUTO_FREE char *text = transfer.text;
    AUTO_JSON cJSON *whole = done && text ? json_parse(text, strcspn(text, "\n")) : NULL;
    const cJSON *reply = json_item(whole, "result") ?: whole;
    const cJSON *error =
        cJSON_IsObject(json_item(whole, "error")) ? json_item(whole, "error") : whole;
    int code = (int)(json_number(error, "code") ?: json_number(error, "grpc_code"));

    etcd->refusal = CODE_IS_THE_ENDPOINTS(code) ? 0 : code;
    etcd->electing |= code && !etcd->refusal && strstr(json_text(error, "message"), "leader");
    why[0] = '\0';
    if (transfer.status == HTTP_OK && json_has(reply, "header"))
        return cJSON_Duplicate(reply, true);
    if (!done)
        text_clean(why, NAME_SIZE, transfer.error);
    else if (code)
        text_clean(why, NAME_SIZE, json_text(error, "message"));
    else if (text && strstr(text, "CommonName"))
        text_clean(
            why, NAME_SIZE,
            "with passwords on, etcd's gateway needs a client certificate without a common name");
    else
        text_append(why, NAME_SIZE, "its answer (HTTP %ld) is not that of etcd 3.4 or later",
                    transfer.status);
    return NULL;
}

/* As etcdctl does, it goes on without a token if etcd has no passwords. */
static bool log_in(struct etcd *etcd, size_t its_turn, char *why)
{
    free(etcd->authorization);
    etcd->authorization = NULL;

    AUTO_JSON cJSON *reply = post(etcd, its_turn, "auth/authenticate", settings.login, why);
    if (!reply && etcd->refusal != ETCD_EXISTS)
        return false;
    const char *token = json_text(reply, "token");
    if (asprintf(&etcd->authorization, "Authorization: %.*s", (int)strcspn(token, "\r\n"), token) <
        0)
        memory_check(NULL);
    return true;
}

/* A token expires, and etcd has several ways of saying so. */
static cJSON *post_logged_in(struct etcd *etcd, size_t its_turn, const char *method,
                             const cJSON *request, char *why)
{
    if (!settings.login || etcd->authorization) {
        cJSON *reply = post(etcd, its_turn, method, request, why);
        if (reply || !settings.login || !(strstr(why, "auth") || strstr(why, "user name")))
            return reply;
    }
    return log_in(etcd, its_turn, why) ? post(etcd, its_turn, method, request, why) : NULL;
}

/* ---- Any endpoint ---- */

static cJSON *post_anywhere(struct etcd *etcd, const char *method, const cJSON *request)
{
    size_t first = atomic_load(&turn);
    char why[NAME_SIZE];

    etcd->failure.message[0] = '\0';
    etcd->electing = false;
    for (size_t each = first; each < first + settings.endpoints.count; each++) {
        cJSON *reply = post_logged_in(etcd, each, method, request, why);
        if (reply)
            return reply;
        text_append(etcd->failure.message, MESSAGE_SIZE, "%s%s: %s",
                    each == first ? "etcd at " : "; at ", endpoint_of(each), why);
        if (etcd->refusal && !settings.login && strstr(why, "user name"))
            text_append(etcd->failure.message, MESSAGE_SIZE, "; set $ETCDCTL_USER");
        if (etcd->refusal)
            break;
        atomic_compare_exchange_strong(&turn, &(size_t){each}, each + 1);
    }
    return NULL;
}

cJSON *etcd_call(struct etcd *etcd, const char *method, const cJSON *request)
{
    struct timespec pause = timespec_of(ELECTION_LOOK);

    for (int64_t deadline = clock_now() + ELECTION_PATIENCE;; nanosleep(&pause, NULL)) {
        cJSON *reply = post_anywhere(etcd, method, request);
        if (reply || etcd->refusal || !etcd->electing || clock_now() >= deadline)
            return reply;
    }
}

cJSON *etcd_call_lease(struct etcd *etcd, const char *method, uint64_t lease, uint64_t seconds)
{
    AUTO_JSON cJSON *request = cJSON_CreateObject();

    json_add_number(request, "ID", lease);
    if (seconds)
        json_add_number(request, "TTL", seconds);
    return etcd_call(etcd, method, request);
}

void etcd_watch(struct etcd *etcd, const cJSON *request, bool (*hear)(const cJSON *result),
                bool (*is_wanted)(void))
{
    struct transfer transfer = {.turn = atomic_load(&turn), .hear = hear, .is_wanted = is_wanted};

    transfer_run(etcd, &transfer, "watch", request);
    free(transfer.text);
}

void etcd_close(struct etcd *etcd)
{
    if (etcd->easy)
        curl.easy_cleanup(etcd->easy);
    free(etcd->authorization);
}

/* ---- Messages ---- */

void json_add_bytes(cJSON *object, const char *key, const void *bytes, size_t size)
{
    size_t capacity = 4 * (size / 3 + 1) + 1;
    AUTO_FREE char *text = memory_allocate(capacity);

    b64_ntop(bytes, size, text, capacity);
    json_add_text(object, key, text);
}

char *json_bytes(const cJSON *object, const char *key, size_t *size)
{
    const char *text = json_text(object, key);
    char *bytes = memory_allocate(strlen(text) + 1);
    int length = b64_pton(text, (unsigned char *)bytes, strlen(text) + 1);

    *size = (size_t)MAX(length, 0);
    if (length >= 0)
        return bytes;
    free(bytes);
    return NULL;
}

void etcd_add_range_end(cJSON *request, const char *prefix)
{
    AUTO_FREE char *end = memory_check(strdup(prefix));

    end[strlen(end) - 1]++;
    json_add_bytes(request, "range_end", end, strlen(end));
}
