#include "client/cli/etcd/curl.h"
#include "tests/support/test.h"

#if __has_include(<curl/curl.h>)
#include <curl/curl.h>
#endif

TEST(bridge_has_the_numbers_of_libcurls_header)
{
#ifdef LIBCURL_VERSION
#define CHECK_OPTION(name, number) CHECK_EQ(SET_##name, CURLOPT_##name);
    CURL_OPTIONS(CHECK_OPTION)
    CHECK_EQ(GET_RESPONSE_CODE, CURLINFO_RESPONSE_CODE);
    CHECK_EQ(CURL_INIT_ALL, CURL_GLOBAL_ALL);
#else
    test_skip("libcurl's header is not installed");
#endif
}
