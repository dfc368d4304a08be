#include "shm/text.h"
#include "tests/support/test.h"

TEST(text_accepts_only_well_formed_names)
{
    static const char *const good[] = {"a", "rank 3/kv", "\xc3\xa9", "\xe6\xa8\xa1",
                                       "\xf4\x8f\xbf\xbf"};
    static const char *const malformed[] = {
        "\x80",      "\xc3",         "\xc0\xaf",         "\xe0\x80\xaf",
        "a\xe6\xa8", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xff",
    };
    static const char *const control[] = {"a\nb", "\x1b[2J", "\x7f", "\xc2\x9b"};
    char name[NAME_SIZE + 1] = "";

    for (size_t i = 0; i < COUNT_OF(good); i++)
        CHECK(!name_flaw(good[i]));
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        CHECK_TEXT(name_flaw(malformed[i]), "UTF-8");
    for (size_t i = 0; i < COUNT_OF(control); i++)
        CHECK_TEXT(name_flaw(control[i]), "control");

    CHECK_TEXT(name_flaw(name), "empty");
    memset(name, 'x', SHMSYNC_NAME_MAX);
    CHECK(!name_flaw(name));
    name[SHMSYNC_NAME_MAX] = 'x';
    CHECK_TEXT(name_flaw(name), "longer");
}

TEST(text_is_cleaned_and_cut_between_characters)
{
    char text[8];

    text_clean(text, sizeof(text),
               "a\n\xff\xc2\x9b"
               "b");
    OK(strcmp(text, "a ? b"));
    text_clean(text, sizeof(text), "12345\xe6\xa8\xa1");
    OK(strcmp(text, "12345"));
    text_clean(text, sizeof(text), "1234\xe6\xa8\xa1x");
    OK(strcmp(text, "1234\xe6\xa8\xa1"));
}

TEST(text_formats_extreme_numbers_and_stops_when_full)
{
    char text[80] = "n:";
    char small[6] = "";

    text_append(text, sizeof(text), "%d %u %ld %zu %s", -7, 0U, INT64_MIN, SIZE_MAX, "%s");
    OK(strcmp(text, "n:-7 0 -9223372036854775808 18446744073709551615 %s"));
    text_append(small, sizeof(small), "%s%d!", "abc", 12345);
    OK(strcmp(small, "abc12"));
}
