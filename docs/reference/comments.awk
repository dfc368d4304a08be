# Shows Doxygen a header's plain comments as documentation. Each section becomes a manual page, and
# a comment covers all the declarations down to the next empty line.
function page_end() {
    if (in_page)
        print "/** @} */"
    in_page = 0
}
function page_start(title, name) {
    page_end()
    name = "shmsync-" tolower(title)
    gsub(/[^a-z]+/, "-", name)
    print "/** @defgroup " name " " title "\n" head "\n@{ */"
    in_page = 1
}

NR == 1, / \*\/$/ {
    sub(/^[ \/]\*\/? */, "")
    if (/^[A-Z][a-z]+  +/ && sub(/  +/, ":</b> "))
        $0 = "\n<b>" $0
    head = head $0 "\n"
    next
}
/^\/\* ---- / {
    gsub(/^\/\* ---- | -+ \*\/$/, "")
    page_start($0)
    next
}
/^\/\*/ { comment = ""; in_comment = 1 }
in_comment {
    comment = comment $0 "\n"
    in_comment = !/\*\/$/
    next
}
/^$/ { comment = "" }
/^(SHMSYNC_API|typedef|enum|#define) / && comment { printf "/*%s", substr(comment, 2) }
{
    gsub(/@/, "\\@")
    sub(/^SHMSYNC_API /, "")
    sub(/ \/\* /, " /**< ")
    print
}
END { page_end() }
