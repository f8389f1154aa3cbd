/* Who may write to a file on Windows. The functions fail with GetLastError(). */
#ifndef AK_BASE_ACCESS_WIN32_H
#define AK_BASE_ACCESS_WIN32_H

#include <stdbool.h>
#include <windows.h>

typedef union ak_token_user {
    TOKEN_USER user;
    BYTE room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
} ak_token_user;

/* It points into itself, so it must not be copied. */
typedef struct ak_private_access {
    SECURITY_ATTRIBUTES attributes;
    SECURITY_DESCRIPTOR descriptor;
    ak_token_user owner;
    union {
        ACL list;
        DWORD room[128];
    };
} ak_private_access;

/* For a new file or directory: this user and the administrators, and nothing that it inherits. */
bool ak_private_access_make(ak_private_access *access);

/* Whether only they own it or may change it. */
bool ak_access_is_private(HANDLE file, bool *is_private);

#endif
