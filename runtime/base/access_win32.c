#include "base/access_win32.h"

#include <aclapi.h>

#include "base/status.h"

#define WRITE_RIGHTS \
    (FILE_WRITE_DATA | FILE_APPEND_DATA | WRITE_DAC | WRITE_OWNER | GENERIC_WRITE | GENERIC_ALL)

static const WELL_KNOWN_SID_TYPE administrators[] = {WinLocalSystemSid,
                                                     WinBuiltinAdministratorsSid};

static bool find_user(ak_token_user *found)
{
    HANDLE token;
    DWORD size_bytes;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token))
        return false;
    const bool is_found = GetTokenInformation(token, TokenUser, found, sizeof *found, &size_bytes);
    CloseHandle(token);
    return is_found;
}

static bool allow(ACL *list, PSID who)
{
    return AddAccessAllowedAceEx(list, ACL_REVISION, OBJECT_INHERIT_ACE | CONTAINER_INHERIT_ACE,
                                 FILE_ALL_ACCESS, who);
}

bool ak_private_access_make(ak_private_access *access)
{
    SECURITY_DESCRIPTOR *descriptor = &access->descriptor;
    access->attributes = (SECURITY_ATTRIBUTES){sizeof access->attributes, descriptor, FALSE};
    bool is_made = find_user(&access->owner) &&
                   InitializeAcl(&access->list, sizeof access->room, ACL_REVISION) &&
                   allow(&access->list, access->owner.user.User.Sid);
    for (size_t index = 0; index < AK_COUNT(administrators) && is_made; index++) {
        DWORD who[SECURITY_MAX_SID_SIZE / sizeof(DWORD)], size_bytes = sizeof who;
        is_made = CreateWellKnownSid(administrators[index], NULL, who, &size_bytes) &&
                  allow(&access->list, who);
    }
    return is_made && InitializeSecurityDescriptor(descriptor, SECURITY_DESCRIPTOR_REVISION) &&
           SetSecurityDescriptorOwner(descriptor, access->owner.user.User.Sid, FALSE) &&
           SetSecurityDescriptorDacl(descriptor, TRUE, &access->list, FALSE) &&
           SetSecurityDescriptorControl(descriptor, SE_DACL_PROTECTED, SE_DACL_PROTECTED);
}

static bool is_trusted(PSID who, const ak_token_user *self)
{
    bool trusted = EqualSid(who, self->user.User.Sid);
    for (size_t index = 0; index < AK_COUNT(administrators); index++)
        trusted = trusted || IsWellKnownSid(who, administrators[index]);
    return trusted;
}

/* No list at all lets everyone in. A kind of entry that is not known here may do so too. */
static bool keeps_others_from_writing(ACL *list, const ak_token_user *self)
{
    for (DWORD index = 0; list && index < list->AceCount; index++) {
        ACCESS_ALLOWED_ACE *entry = NULL;
        if (!GetAce(list, index, (void **)&entry))
            return false;
        if (entry->Header.AceType == ACCESS_DENIED_ACE_TYPE || !(entry->Mask & WRITE_RIGHTS))
            continue;
        if (entry->Header.AceType != ACCESS_ALLOWED_ACE_TYPE || !is_trusted(&entry->SidStart, self))
            return false;
    }
    return list != NULL;
}

bool ak_access_is_private(HANDLE file, bool *is_private)
{
    ak_token_user self;
    PSID owner = NULL;
    ACL *list = NULL;
    PSECURITY_DESCRIPTOR descriptor = NULL;
    if (!find_user(&self))
        return false;
    const DWORD error = GetSecurityInfo(file, SE_FILE_OBJECT,
                                        OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION,
                                        &owner, NULL, &list, NULL, &descriptor);
    if (error != ERROR_SUCCESS) {
        SetLastError(error);
        return false;
    }
    *is_private = owner && is_trusted(owner, &self) && keeps_others_from_writing(list, &self);
    LocalFree(descriptor);
    return true;
}
